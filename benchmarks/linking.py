"""Linking accuracy and calibration.

python benchmarks/linking.py DATA WORK --other PYTHON      (after entities.py and recipes/fit_ranker.py)

PYTHON has a typevec to compare with, and WORK/other-index is its index of the same entities.
Documents are split in two by their ids. Errors on the development half were read while the linker
was designed, and some constants were chosen on it. Of the test half, only totals were seen.
"""

from dataclasses import replace

import numpy as np
from common import (
    Json,
    arguments,
    command,
    is_development,
    linking_set,
    mentions_of,
    read_rows,
    record,
    same_entities,
    write_rows,
)
from sklearn.feature_extraction.text import TfidfVectorizer

from typevec import Encoder, Index, Linker
from typevec.evaluation.linking import Outcome, outcomes, summarise
from typevec.files.memory import as_rows
from typevec.files.source import Source
from typevec.linking.ranker import Ranker
from typevec.names.abbreviations import abbreviations, expand

WIKIPEDIA_SETS = ("tweeki", "reddit-posts", "wned-wiki")
PRIOR_WEIGHT = 0.3


def halves(rows: list[Json], found: list[Outcome]) -> dict[str, list[Outcome]]:
    in_test = [not is_development(row) for row in rows for _ in row["mentions"]]
    return {"test": [o for o, kept in zip(found, in_test, strict=True) if kept], "all": found}


def linked(linker: Linker, rows: list[Json]) -> dict[str, list[Outcome]]:
    """Titles of one entity count as one answer."""
    names = ("gold", "entity", "most_frequent")
    found = [
        replace(o, **{n: same.get(own := getattr(o, n), own) for n in names})
        for o in outcomes(linker, as_rows(rows, "link"))
    ]
    return halves(rows, found)


def figures(parts: dict[str, list[Outcome]]) -> Json:
    reports = {half: summarise(found).to_json() for half, found in parts.items()}
    return {
        h: r | {"intervals": {"accuracy": r["intervals"]["accuracy"]}} for h, r in reports.items()
    }


def with_prior(linker: Linker, rows: list[Json]) -> float:
    """Cosine + 0.3 log prior: the model alone, with no fitted weights."""
    given = [mention for row in rows for mention in row["mentions"]]
    right = 0
    for mention, link in zip(given, linker.link(rows, cosine_only=True, top=100), strict=True):
        priors = {c["name"]: c["prior"] for c in reversed(mention["candidates"])}
        scores = {
            c.entity: c.cosine + PRIOR_WEIGHT * np.log(priors[c.entity]) for c in link.candidates
        }
        right += max(scores, key=scores.__getitem__, default=None) == mention["gold"]
    return right / len(given)


def by_other(rows: list[Json], found: list[Outcome], *kb: object) -> Json:
    """The accuracy of another typevec's command on the same mentions."""
    path, output = write_rows(args.work / "marked.jsonl", rows), args.work / "other-links.jsonl"
    command("-m", "typevec", "link", path, *kb, "-o", output, python=args.other)
    answers = (same.get(link["entity"], link["entity"]) for link in read_rows(output))
    theirs = [replace(o, entity=answer) for o, answer in zip(found, answers, strict=True)]
    return {half: summarise(own)["accuracy"] for half, own in halves(rows, theirs).items()}


def trigram_baseline(index: Index, rows: list[Json], found: list[Outcome]) -> list[Outcome]:
    """The nearest synonym by character 3-gram TF-IDF, with abbreviations written out."""
    names = [(name, entity.id) for entity in index for name in (entity.name, *entity.aliases)]
    vectoriser = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3))
    known = vectoriser.fit_transform([name for name, _ in names])
    words = [expand(m.words, abbreviations(m.text)) for m in mentions_of(rows)]
    best = (vectoriser.transform(words) @ known.T).toarray().argmax(axis=1)
    return [replace(outcome, entity=names[at][1]) for outcome, at in zip(found, best, strict=True)]


args, encoder = arguments(__doc__, "data", "work", other=None), Encoder.load(device="cpu")
same = same_entities(args.data)
linker, results = Linker(encoder, Index.load(args.work / "index")), {}
pooled: dict[str, list[Outcome]] = {"test": [], "all": []}
for number, name in enumerate(WIKIPEDIA_SETS):
    rows = linking_set(args.data, name)
    parts = linked(linker, rows)
    for half, found in parts.items():
        pooled[half] += [replace(o, document=o.document + (number << 20)) for o in found]
    results[name] = figures(parts) | {
        "other": args.other and by_other(rows, parts["all"], "--kb", args.work / "other-index"),
    }
results["pooled_calibration_error"] = {
    h: summarise(f)["calibration_error"] for h, f in pooled.items()
}

results["fast"], fast = {}, Encoder.for_index(linker.index, "fast", device="cpu")


def compare(name: str, rows: list[Json], *linkers: Linker) -> None:
    """The built-in model's accuracy and the fast one's."""
    found = [linked(own, rows) for own in linkers]
    results["fast"][name] = {h: [summarise(f[h])["accuracy"] for f in found] for h in pooled}


for name in WIKIPEDIA_SETS:
    compare(name, linking_set(args.data, name), linker, Linker(fast, linker.index))
news = read_rows(args.data / "news/current-events-dev.jsonl.gz")
for row in news:
    row["mentions"] = [m for m in row["mentions"] if row["text"][m["start"]].isupper()]
compare("news", news, linker, Linker(fast, linker.index))

same, fast = {}, Encoder.load("fast", device="cpu")
rows, inline = linking_set(args.data, "candidates"), Linker(encoder)
results["candidates"] = figures(parts := linked(inline, rows))
compare("candidates", rows, inline, Linker(fast))
results["candidates"]["other"] = args.other and by_other(rows, parts["all"])
results["candidates, cosine alone"] = figures(linked(Linker(encoder, cosine_only=True), rows))
results["candidates, cosine and prior, all"] = with_prior(inline, rows)

rows = linking_set(args.data, "diseases")
entities = args.data / "linking/diseases-entities.jsonl.gz"
index = Index.build(Source(entities, "entities").entities(), encoder)
ranker = Ranker.load(args.work / "rankers/phenotypes")  # it has seen no medical catalogue
diseases = linked(Linker(encoder, index, ranker=ranker), rows)
results["diseases"] = figures(diseases)
compare("diseases", rows, *(Linker(own, index, ranker=ranker) for own in (encoder, fast)))
results["diseases"]["other"] = args.other and by_other(rows, diseases["all"], "--kb", entities)
always, baseline = (
    linked(Linker(encoder, index, ranker=ranker, min_confidence=0), rows),
    halves(rows, trigram_baseline(index, rows, diseases["all"])),
)
for name, parts in {"always linking": always, "3-gram TF-IDF": baseline}.items():
    results[f"diseases in the catalogue, {name}"] = {
        h: summarise(f)["accuracy_without_nil"] for h, f in parts.items()
    }
record("linking", results)
