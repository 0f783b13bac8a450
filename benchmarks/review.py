"""How soon the review queue finds the errors, and how quick it is with 100,000 rows.

python benchmarks/review.py DATA WORK      (after recipes/fit_ranker.py)

The ids of each `hidden.txt` are taken out, each set is linked by a ranker that was not fitted on
it, and its gold stands in for the reviewer. Equal rows count as one row reviewed, in both orders.
"""

import random
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from common import Json, arguments, read_rows, record

from typevec import Encoder, Index, Linker
from typevec.benchmark.timing import elapsed
from typevec.files.memory import as_rows
from typevec.files.rows import RowParser
from typevec.linking.ranker import Ranker
from typevec.review.journal import Journal
from typevec.review.queue import Review

SETS = {"abt-buy": [], "companies": [], "occupations-en": [], "us-towns": ["state"]}
SHUFFLES, BEFORE_REFIT, MANY_ROWS, TIMED_DECISIONS = 200, 100, 100_000, 1000


def prepared(name: str) -> tuple[Linker, list[Json]]:
    folder, parse = args.data / "catalogues" / name, RowParser("entities")
    hidden = set((folder / "hidden.txt").read_text().splitlines())
    if not (index := args.work / f"review-{name}").exists():
        kept = (e for e in read_rows(folder / "entities.jsonl.gz") if e["id"] not in hidden)
        Index.build((parse(e, 0).items[0] for e in kept), encoder, folder=index)
    ranker = Ranker.load(args.work / "rankers" / name.removesuffix("-en"))
    assert ranker.key != Ranker.load().key, "run recipes/fit_ranker.py first"
    rows = [
        {column: row[column] for column in ("name", *SETS[name])}
        | {"gold": None if row["gold"] in hidden else row["gold"]}
        for row in read_rows(folder / "rows.jsonl.gz")
    ]
    return Linker(encoder, Index.load(index), ranker=ranker, match=SETS[name]), rows


def opened(linker: Linker, rows: list[Json], scratch: Path) -> Review:
    columns = [match.column for match in linker.options.matches]
    return Review(linker, as_rows(rows, "link"), Journal(scratch / "decisions.jsonl", columns))


def measured(name: str, axes: plt.Axes, scratch: Path) -> Json:
    linker, rows = prepared(name)
    review, gold = opened(linker, rows, scratch), np.array([row["gold"] for row in rows], object)
    cases, queue = review.cases, review.order()

    def wrong() -> np.ndarray:
        return np.array([link.entity for link in linker.link(rows)], object) != gold

    errors = np.bincount(cases.of_mention, was_wrong := wrong())
    # Equal rows may differ in their gold, and the reviewer sees the first.
    mended = errors - np.bincount(cases.of_mention, gold[cases.first][cases.of_mention] != gold)
    generator, needed = np.random.default_rng(0), {}
    shuffled = np.array([generator.permutation(len(cases)) for _ in range(SHUFFLES)])
    for label, orders in {"the queue": queue[None], "at random": shuffled}.items():
        needed[label] = ((errors[orders].cumsum(1) < errors.sum() / 2).sum(1) + 1).mean()
        gained = np.r_[0, mended[orders].cumsum(1).mean(0)]
        axes.plot(100 * (1 - (errors.sum() - gained) / len(rows)), label=label)
    axes.set(title=name, xlabel="rows reviewed", ylabel="accuracy (%)")
    axes.grid(alpha=0.3)

    for case in queue[:BEFORE_REFIT]:
        review.decide(cases.ids[case], gold[cases.first[case]])
    review.refit()
    others = ~np.isin(cases.of_mention, queue[:BEFORE_REFIT])
    return {
        "rows": len(rows),
        "distinct rows": len(cases),
        "errors": errors.sum(),
        "rows to find half of the errors": needed,
        "refit installed": review.progress()["refit"]["installed"],
        "errors in the other rows, before and after": [
            was_wrong[others].sum(),
            wrong()[others].sum(),
        ],
    }


def speed(scratch: Path) -> Json:
    """Towns with a letter left out, so that most rows differ."""
    linker, generator, rows, made = prepared("us-towns")[0], random.Random(0), [], []
    for town in generator.choices([*linker.index], k=MANY_ROWS):
        at = generator.randrange(len(town.name))
        rows.append(
            {"name": town.name[:at] + town.name[at + 1 :], "state": town.attributes["state"]}
        )
    start = elapsed(lambda: made.append(opened(linker, rows, scratch)))
    review, page = made[0], made[0].page()

    def accept() -> None:
        review.decide(case := page["case"]["case"], page["case"]["entity"])
        page.update(review.page(at=case, step=1))

    steps = [1000 * elapsed(accept) for _ in range(TIMED_DECISIONS)]
    return {
        "distinct rows": len(review.cases),
        "start, s": start,
        "decision and next row, median and 99th percentile, ms": [*np.percentile(steps, [50, 99])],
        "undo, ms": 1000 * elapsed(lambda: review.undo(review.cases.ids[review.order()[0]])),
        "search, ms": 1000 * elapsed(lambda: review.entities.search("springfield il", 20)),
        "export as CSV, s": elapsed(lambda: review.export(scratch / "table.csv")),
    }


args, encoder, results = arguments(__doc__, "data", "work"), Encoder.load(device="cpu"), {}
figure, plots = plt.subplots(2, 2, figsize=(8, 5.6), layout="constrained")
with tempfile.TemporaryDirectory(dir=args.work) as scratch:
    for name, axes in zip(SETS, plots.flat, strict=True):
        results[name] = measured(name, axes, Path(scratch, name))
    results["speed"] = speed(Path(scratch))
plots[0, 0].legend(loc="lower right")
figure.savefig(Path(__file__).parents[1] / "docs/review-order.png", dpi=110)
record("review", results)
