"""How fast linking is, beside TF-IDF and beside another release.

python benchmarks/speed.py DATA WORK --other PYTHON      (after entities.py)

PYTHON has the typevec to compare with, and WORK/other-index is its index of Wikipedia's entities.
Every measurement has a new process. They take turns, and the median of the rounds counts.
"""

import csv
import json
import random
import re
import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from common import Json, arguments, command, linking_set, read_rows, record

from typevec.benchmark import timing

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE.parent / "examples"
FIRST_COMMANDS = {
    "marked": ["mentions.jsonl", "entities.jsonl"],
    "sheet": ["orders.csv", "towns.csv", "--column", "name=town", "--match", "state"],
    "plain": ["news.txt", "entities.jsonl"],
}


def write_sheet(name: str, rows: list[Json]) -> Path:
    with (path := args.work / f"speed-{name}.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([[*rows[0]], *(row.values() for row in rows)])
    return path


def write_inputs() -> tuple[Path, Path]:
    """All the fuzzy joins as one sheet and one table, and the other works' rows."""
    rng, names, entities = random.Random(0), [], []
    for folder in sorted((args.data / "catalogues/fuzzy-joins").iterdir()):
        names += [row["name"] for row in read_rows(folder / "rows.jsonl.gz")]
        entities += [
            {"id": f"{folder.name}/{own['id']}", "name": own["name"]}
            for own in read_rows(folder / "entities.jsonl.gz")
        ]
    marked = [r for n in ("tweeki", "reddit-posts", "wned-wiki") for r in linking_set(args.data, n)]
    news = [row["text"] for row in read_rows(args.data / "news/current-events-dev.jsonl.gz")]
    for work, rows in {"sheet": names, "marked": marked, "plain": news}.items():
        rng.shuffle(rows)
        (args.work / f"speed-{work}.json").write_text(json.dumps(rows))
    return write_sheet("sheet", [{"name": name} for name in names]), write_sheet("table", entities)


def in_python(python: str, work: str, index: str, *model: str) -> Json:
    rows = args.work / f"speed-{work.replace('tfidf', 'sheet')}.json"
    line = [python, HERE / "timed.py", work, rows, args.work / index, *model]
    found = json.loads(subprocess.check_output(line))
    figures = {"a second": found["count"] / found["seconds"]}
    if work == "marked":
        embedded = found["count"] / found["embedding"]["seconds"]
        figures = {
            "embedded a second": embedded,
            "linker's CPU µs": 1e6 * found["cpu"] / found["count"],
        }
    return figures


def whole(*line: object) -> Json:
    run = partial(subprocess.run, [*map(str, line)], check=True, capture_output=True)
    return {"seconds": timing.elapsed(run)}


def runs() -> dict[tuple[str, str], Callable[[], Json]]:
    (sheet, table), found = write_inputs(), {}
    output, ours = args.work / "speed-links.csv", sys.executable
    for name, python, prefix in [("typevec", ours, ""), ("other", args.other, "other-")][
        : 1 + bool(args.other)
    ]:
        if not (joins := args.work / f"{prefix}joins").exists():
            command("-m", "typevec", "index", "build", table, "-o", joins, python=python)
        link = partial(whole, python, "-P", "-m", "typevec", "link")
        found["sheet, fuzzy joins", name] = partial(in_python, python, "sheet", f"{prefix}joins")
        found["sheet, Wikipedia", name] = partial(in_python, python, "sheet", f"{prefix}index")
        for work in ("marked", "plain"):
            found[work, name] = partial(in_python, python, work, f"{prefix}index")
        for work, (rows, kb, *more) in [*FIRST_COMMANDS.items()][: 1 if prefix else None]:
            found[f"example, {work}", name] = partial(
                link, EXAMPLES / rows, "--kb", EXAMPLES / kb, *more
            )
        if not prefix:
            found["two files", name] = partial(link, sheet, "--kb", table, "-o", output)
    for work in ("marked", "plain"):
        found[work, "fast"] = partial(in_python, ours, work, "index", "fast")
    found["sheet, fuzzy joins", "TF-IDF"] = partial(in_python, ours, "tfidf", "joins")
    found["sheet, Wikipedia", "TF-IDF"] = partial(in_python, ours, "tfidf", "index")
    found["two files", "TF-IDF"] = partial(
        whole, ours, HERE / "tfidf_join.py", sheet, table, output
    )
    return {key: found[key] for key in sorted(found) if re.search(args.only, ", ".join(key))}


args = arguments(__doc__, "data", "work", other=None, rounds=3, only="")
chosen, results = runs(), {}
rounds = [{key: run() for key, run in chosen.items()} for _ in range(args.rounds)]
for work, name in chosen:
    own = [found[work, name] for found in rounds]
    medians = {figure: statistics.median(found[figure] for found in own) for figure in own[0]}
    results.setdefault(work, {})[name] = medians
if args.only:
    print(json.dumps(results, indent=1, ensure_ascii=False))
else:
    record("speed", results)
