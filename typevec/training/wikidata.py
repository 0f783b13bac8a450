"""A Wikidata JSON dump, as a stream of lines and as rows of `prepare`'s tables."""

import logging
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import IO, Any

import orjson

from typevec.errors import InputError

log = logging.getLogger(__name__)

ADDRESS = "https://www.wikidata.org/wiki/"
MAX_LINE_BYTES = 64_000_000
_INSTANCE_OF, _SUBCLASS_OF = "P31", "P279"
# The classes of Wikimedia's own pages, which name nothing in the world
_HOUSEKEEPING = {
    4167410,  # disambiguation page
    22808320,  # disambiguation page of a human name
    15623926,  # set index article
    13406463,  # list article
    4167836,  # category
    11266439,  # template
    15184295,  # module
    14204246,  # project page
    4663903,  # portal
}

Line = tuple[int, bytes]


def read_lines(file: IO[bytes]) -> Iterator[tuple[Line, int]]:
    """Each item's line and its number, with its size. The list's brackets are optional."""
    is_open = False
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), 1):
        if len(line) == MAX_LINE_BYTES:
            raise ValueError(f"line {number:,} is past the limit of {MAX_LINE_BYTES:,} bytes")
        line = line.removeprefix(BOM_UTF8).strip().removesuffix(b",")
        if line in (b"[", b"]"):
            is_open = line == b"["
        elif line:
            yield (number, line), len(line)
    if is_open:
        log.warning("A Wikidata dump ends with no `]`, as if it were cut short")


def parse(
    lines: list[Line], dump: str, language: str, site: str, needs_page: bool
) -> dict[str, list[Any]]:
    """Rows for each table. With `needs_page`, an item with none on `site` only names a class."""
    tables: dict[str, list[Any]] = {"label": [], "item": [], "subclass": [], "sitelink": []}
    for number, line in lines:
        try:
            found = orjson.loads(line)
            for item in found if isinstance(found, list) else [found]:
                if item["id"].startswith("Q"):
                    _add(item, tables, language, site, needs_page)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(
                f"{dump}, line {number:,}: this is not a Wikidata item ({cause}); "
                "a dump has one on each line"
            ) from None
    return tables


def _add(
    item: Any, tables: dict[str, list[Any]], language: str, site: str, needs_page: bool
) -> None:
    # An empty map may be written as an empty list.
    labels, descriptions, aliases, sitelinks, claims = (
        item.get(part) or {}
        for part in ("labels", "descriptions", "aliases", "sitelinks", "claims")
    )
    own = [language, language.partition("-")[0]]
    languages = [*own, "mul"]  # `mul` holds a name that most languages share
    number, title = int(item["id"][1:]), sitelinks.get(site, {}).get("title")
    names = [labels[code]["value"] for code in languages if code in labels]
    classes, parents = _items(claims, _INSTANCE_OF), _items(claims, _SUBCLASS_OF)
    is_housekeeping = not _HOUSEKEEPING.isdisjoint(classes)
    tables["subclass"] += [(parent, number) for parent in parents]
    if title:
        tables["sitelink"].append((title, number, is_housekeeping))
    if is_housekeeping:
        return
    if names:
        tables["label"].append((number, names[0], any(code in labels for code in own)))
    if title or (names and not needs_page):
        names += [alias["value"] for code in languages for alias in aliases.get(code, ())]
        description = next((descriptions[c]["value"] for c in own if c in descriptions), "")
        facts = [names or [title], description, classes, parents, len(sitelinks), title]
        tables["item"].append((number, orjson.dumps(facts)))


def _items(claims: Any, property_id: str) -> list[int]:
    """A claim may be withdrawn, or say that its value is unknown. Old dumps have only `numeric-id`."""
    values = (
        claim["mainsnak"]["datavalue"]["value"]
        for claim in claims.get(property_id, ())
        if claim.get("rank") != "deprecated" and "datavalue" in claim["mainsnak"]
    )
    return [*dict.fromkeys(int(own.get("numeric-id") or own["id"][1:]) for own in values)]
