"""Finding names in plain text: exact spans beside the peers' stored answers, and links.

python benchmarks/detection.py DATA WORK --other PYTHON      (after entities.py)

PYTHON has a typevec to compare with, and WORK/other-index is its index of the same entities.
Everything goes through the command line. Settings were chosen on the `-dev` sets of DATA/names.
"""

import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from common import (
    Json,
    arguments,
    command,
    linking_set,
    read_rows,
    record,
    same_entities,
    write_rows,
)

Span = tuple[int, int]


def scores(right: int, found: int, recalled: int, wanted: int) -> Json:
    precision, recall = right / max(1, found), recalled / wanted
    f1 = 2 * precision * recall / max(1e-9, precision + recall)
    return {"precision": precision, "recall": recall, "f1": f1}


def span_scores(rows: list[Json], answers: list[list[Span]]) -> Json:
    """As DATA.md says."""
    counts = [0, 0, 0, 0]
    for row, answer in zip(rows, answers, strict=True):
        low, high = row.get("scored", (0, len(row["text"])))

        def counted(
            start: int, end: int, text: str = row["text"], within: Span = (low, high)
        ) -> bool:
            return (
                within[0] <= start and end <= within[1] and any(map(str.isupper, text[start:end]))
            )

        found, mentions = {(a, b) for a, b in answer if counted(a, b)}, row["mentions"]
        wanted = [
            m
            for m in mentions
            if m.get("parent") is None and not m.get("optional") and counted(m["start"], m["end"])
        ]

        def is_found(
            mention: Json, found: set[Span] = found, mentions: list[Json] = mentions
        ) -> bool:
            parts = [m for m in mentions if "n" in mention and m["parent"] == mention["n"]]
            parts = [m for m in parts if not m["optional"] and counted(m["start"], m["end"])]
            return (mention["start"], mention["end"]) in found or (
                bool(parts) and all(map(is_found, parts))
            )

        own = len(found & {(m["start"], m["end"]) for m in mentions}), len(found)
        counts = [
            *map(sum, zip(counts, (*own, sum(map(is_found, wanted)), len(wanted)), strict=True))
        ]
    return scores(*counts)


def link_scores(
    rows: list[Json], answers: list[list[Json]], known: set[str], same: Json, capitalised: bool
) -> Json:
    """Answers that touch no marked span are ignored, and a gold that the catalogue lacks is NIL."""
    right = found = wanted = 0
    for row, answer in zip(rows, answers, strict=True):
        marked = {
            (m["start"], m["end"]): same.get(m["gold"], m["gold"]) if m["gold"] in known else None
            for m in row["mentions"]
            if not capitalised or row["text"][m["start"]].isupper()
        }
        wanted += sum(gold is not None for gold in marked.values())
        for link in answer:
            if link["entity"] and any(a < link["end"] and link["start"] < b for a, b in marked):
                found += 1
                right += marked.get((link["start"], link["end"])) == same.get(
                    link["entity"], link["entity"]
                )
    return scores(right, found, right, wanted)


def documents(rows: list[Json]) -> list[Json]:
    """Rows of one mention each, as whole documents."""
    texts = defaultdict(list)
    for row in rows:
        texts[row["text"]].append(row)
    return [{"text": text, "mentions": own} for text, own in texts.items()]


def run(verb: str, rows: list[Json], *more: object) -> list[list[Json]]:
    """Each document's results."""
    path = write_rows(
        folder / "in.jsonl", ({"id": at, "text": r["text"]} for at, r in enumerate(rows))
    )
    command("-m", "typevec", verb, path, "-o", folder / "out.jsonl", *more, python=python)
    results: list[list[Json]] = [[] for _ in rows]
    for result in read_rows(folder / "out.jsonl"):
        results[int(result["id"])].append(result)
    return results


def measure(index: Path, has_tagger: bool, *model: str) -> Json:
    results, ways = {}, {"with Wikipedia": ("link", "--kb", index, "--top", 1)}
    ways |= {"with no knowledge base": ("embed", "--top-k", 1)} if has_tagger else {}
    for name, rows in tests.items():
        for way, (verb, *more) in ways.items():
            answers = [
                [(r["start"], r["end"]) for r in own] for own in run(verb, rows, *more, *model)
            ]
            results[f"{name}, {way}"] = span_scores(rows, answers)
    answers = run("link", news, "--kb", index, *model)
    results["news, links"] = link_scores(news, answers, wikipedia, same_entities(args.data), True)
    for name, (rows, entities) in terms.items():
        if not (own := args.work / f"{index.name}-{name}").exists():
            command("-m", "typevec", "index", "build", entities, "-o", own, python=python)
        known = {entity["id"] for entity in read_rows(entities)}
        results[f"{name}, links"] = link_scores(
            rows, run("link", rows, "--kb", own, *model), known, {}, False
        )
    return results


if __name__ == "__main__":
    args = arguments(__doc__, "data", "work", other=None, megabytes="1,10")
    tests = {
        n: read_rows(args.data / f"names/{n}-test.jsonl.gz") for n in ("wiki-fair", "derczynski")
    }
    news = read_rows(args.data / "news/current-events-dev.jsonl.gz")
    wikipedia = {own["name"] for own in read_rows(args.data / "wikipedia/entities.jsonl.gz")}
    phenotypes = args.data / "catalogues/phenotypes"
    terms = {
        "diseases": (
            linking_set(args.data, "diseases"),
            args.data / "linking/diseases-entities.jsonl.gz",
        ),
        "phenotypes": (
            documents(read_rows(phenotypes / "rows.jsonl.gz")),
            phenotypes / "entities.jsonl.gz",
        ),
    }
    results = {
        peer: {
            name: span_scores(rows, [row["peers"][peer] for row in rows])
            for name, rows in tests.items()
        }
        for peer in ("ReFinED", "REL", "Spotlight")
    }
    with tempfile.TemporaryDirectory() as scratch:
        folder, python = Path(scratch), sys.executable
        results["typevec"] = measure(args.work / "index", True)
        results["fast"] = measure(args.work / "index", True, "--model", "fast")
        passages = read_rows(args.data / "wikipedia/passages.jsonl.gz")
        book = "\n\n".join(row["text"] for row in passages[:40_000])
        for size in map(int, filter(None, args.megabytes.split(","))):
            (path := folder / "book.txt").write_text(book[: size * 1_000_000])
            words = "link", path, "--kb", args.work / "index", "-o", folder / "book.parquet"
            results["typevec"][f"peak MB for a document of {size} MB"] = command(
                "-m", "typevec", *words
            )[1]
        if python := args.other:
            results["other"] = measure(args.work / "other-index", False)
    record("detection", results)
