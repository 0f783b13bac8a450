"""The texts, models and catalogue of gpu.py, made from what the package holds."""

import json
import random
from collections.abc import Iterator
from pathlib import Path

import workloads
from common import Json, write_rows
from gpu_steps import Place
from peers.base import Row

from typevec import Encoder, Entity, Index, Mention
from typevec.benchmark.measures import sample_items
from typevec.export.parity import check_items
from typevec.model.folder import BUILT_IN

_MODELS = {"large": "large", "6-layer": "small-60k", "documents": "small"}
_ENTITIES, _MENTIONS_TO_LINK = 352_000, 480_000
SENTENCES = 12  # of a document that have a mention
# With these, a mention costs as many tokens as in real text: about 22 in a document, 40 as a pair.
_UNMARKED, _ENDING = 0.35, " So the report says."
PARITY_ROWS = 48


def _words() -> list[str]:
    """Of the built-in model's vocabulary, without the commonest."""
    known = json.loads((BUILT_IN / "tokenizer.json").read_bytes())["model"]["vocab"]
    return [w for w, at in known.items() if at > 5000 and w.isascii() and w.isalpha()]


def entities(count: int) -> Iterator[Entity]:
    """Invented names. Each one's last word is an alias, which others share."""
    rng, words = random.Random(0), _words()
    descriptions = [item.description for item in check_items() if isinstance(item, Entity)]
    for number in range(count):
        name = [word.title() for word in rng.choices(words, k=rng.choice((2, 2, 3)))]
        description = " ".join([rng.choice(descriptions), *rng.choices(words, k=6)]).strip()
        yield Entity(" ".join(name), description, id=str(number), aliases=(name[-1],))


def documents(mentions: int, names: int = 5000) -> list[Json]:
    """Six mentions in ten are an entity's name, three its alias, and one is in no catalogue."""
    rng, known, words = random.Random(1), [own.name for own in entities(names)], _words()
    sentences = {m.text: m for m in check_items() if isinstance(m, Mention) and m.text.isascii()}
    frames = [m for m in sentences.values() if 40 < len(m.text) < 200]
    rows = []
    for number in range(-(-mentions // SENTENCES)):
        text, spans = "", []
        for frame in rng.sample(frames, SENTENCES):
            name, draw = rng.choice(known), rng.random()
            if draw > 0.6:
                last = name.rpartition(" ")[2]
                name = last if draw < 0.9 else f"{rng.choice(words).title()} {last}"
            text += frame.text[: frame.start]
            spans.append({"start": len(text), "end": len(text) + len(name)})
            text += f"{name}{frame.text[frame.end :]} "
            text += f"{rng.choice(frames).text} " * (rng.random() < _UNMARKED)
        rows.append({"id": str(number), "text": text, "mentions": spans})
    return rows


def rows(workload: str, count: int) -> list[Row]:
    """A smaller count gives the first of the same rows."""
    if workload != "documents":
        pairs = ((m.text + _ENDING, m.start, m.end) for m in sample_items(count))
        return [(text, start, end, 0, len(text)) for text, start, end in pairs]
    spans = [(d["text"], m["start"], m["end"]) for d in documents(count) for m in d["mentions"]]
    return workloads.in_context(spans[:count])


def mentions(workload: str, count: int) -> list[Mention]:
    return [Mention(*row[:3]) for row in rows(workload, count)]


def folder(place: Place, workload: str) -> Path:
    """Of the pair model for a workload."""
    return place.work / workload / ("tiny" if place.rehearsal else _MODELS[workload])


def model(place: Place, workload: str) -> Json:
    """Export a pair model, and keep the vectors that its fp32 graph gives on the CPU."""
    made = folder(place, workload)
    made.parent.mkdir()
    workloads.model_folder(made.name, made.parent, "cuda")
    Encoder.load(made / "typevec", device=place.device)  # so that no timed step runs its checks
    exact = Encoder.load(made / "typevec", device="cpu", precision="fp32")
    top = top_types(exact, [_as_pair(row) for row in rows(workload, PARITY_ROWS)])
    (made / "expected.json").write_text(json.dumps(top))
    return {"types": len(exact.types)}


def _as_pair(row: Row) -> Mention:
    text, start, end, left, right = row
    return Mention(text[left:right], start - left, end - left)


def top_types(encoder: Encoder, items: list[Mention]) -> list[list[list[float]]]:
    vectors = encoder.embed(items)
    return [vectors.type_ids.tolist(), vectors.probabilities.tolist()]


def catalogue(place: Place) -> Json:
    """An index, and documents to link to it."""
    size, count = (40, 2 * SENTENCES) if place.rehearsal else (_ENTITIES, _MENTIONS_TO_LINK)
    Index.build(entities(size), Encoder.load(device=place.device), folder=place.work / "index")
    write_rows(place.work / "documents.jsonl", documents(count, size))
    return {"entities": size, "mentions": count}
