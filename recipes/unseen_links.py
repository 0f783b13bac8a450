"""How much higher a gold entity's cosine is in text that the model was trained on."""

import bz2
import re
from collections import Counter
from collections.abc import Callable, Container, Iterator
from pathlib import Path
from xml.etree import ElementTree

import mwparserfromhell
import numpy as np

from typevec import Encoder, Index, Mention

Link = tuple[Mention, str]
BANDS = [1, 4]  # of the number of other times that training saw the same words link there
QUANTILES = np.linspace(0, 1, 21)


def dump_links(dump: Path, entities: Container[str]) -> Iterator[tuple[str, Link]]:
    """The page, mention and target of each link in a dump's running text."""
    for _, page in ElementTree.iterparse(bz2.open(dump)):
        if not page.tag.endswith("}page"):
            continue
        wikitext = page.findtext(".//{*}text") or ""
        for paragraph in re.sub(r"<ref[^>]*/>|<ref.*?</ref>", "", wikitext, flags=re.S).split("\n"):
            if len(paragraph) < 150 or not paragraph[0].isalpha():
                continue
            text, links = "", []
            for node in mwparserfromhell.parse(paragraph).nodes:
                start, text = len(text), text + str(node.__strip__() or "")
                if isinstance(node, mwparserfromhell.nodes.Wikilink) and text[start:].strip():
                    target = str(node.title).strip()
                    links.append((start, len(text), target[:1].upper() + target[1:]))
            for start, end, target in links:
                if target in entities:
                    yield page.findtext("{*}title") or "", (Mention(text, start, end), target)


def allowance(
    encoder: Encoder,
    index: Index,
    seen: list[Link],
    unseen: list[Link],
    counts: Counter[tuple[str, str]],
) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """A function from (gold cosines in trained text, other uses) to the same quantiles in new text."""

    def quantiles(links: list[Link], own: int) -> list[np.ndarray]:
        queries = index.queries(encoder.embed([mention for mention, _ in links]))
        rows = index.catalogue.rows_of([gold for _, gold in links])
        cosines = index.catalogue.cosines(queries, np.arange(len(links)), rows)
        band = np.digitize([counts[mention.words, gold] - own for mention, gold in links], BANDS)
        return [np.quantile(cosines[band == b], QUANTILES) for b in range(len(BANDS) + 1)]

    trained, new = quantiles(seen, 1), quantiles(unseen, 0)
    for least, a, b in zip([0, *BANDS], trained, new, strict=True):
        print(f"{least} or more other uses: median cosine {a[10]:.2f} trained, {b[10]:.2f} new")

    def lower(cosines: np.ndarray, other_uses: np.ndarray) -> np.ndarray:
        mapped = [np.interp(cosines, *pair) for pair in zip(trained, new, strict=True)]
        return np.minimum(cosines, np.choose(np.digitize(other_uses, BANDS), mapped))

    return lower
