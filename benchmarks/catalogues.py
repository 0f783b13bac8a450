"""Names alone against users' kinds of catalogue, beside string matchers, and what `calibrate` adds.

python benchmarks/catalogues.py DATA WORK      (after recipes/fit_ranker.py)

The ids of each `hidden.txt` are taken out, and each set is linked by a ranker that was not fitted
on its family. Rows are split in two by name or document. The linker was designed on one half, on
which each rival's one threshold is chosen too. The rivals' answers are kept in WORK.
"""

import random
import zlib
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from common import Json, arguments, read_rows, record
from matchers import MATCHERS

from typevec import Encoder, Entity, Index, Linker
from typevec.linking.calibration import calibrate, undo
from typevec.linking.ranker import Ranker

GROUPS = ("fuzzy-joins", "abt-buy", "companies", "occupations-en", "occupations-de", "phenotypes")
THRESHOLDS = np.arange(0.3, 1, 0.01)
DRAWS = {50: 5, 300: 2}  # labels, and how many times they are drawn


@dataclass
class Catalogue:
    name: str
    group: str
    entities: list[Entity]
    queries: list[str]
    gold: np.ndarray
    is_test: np.ndarray

    @classmethod
    def read(cls, folder: Path, group: str) -> "Catalogue":
        hidden = set((folder / "hidden.txt").read_text().splitlines())
        entities = [e for e in read_rows(folder / "entities.jsonl.gz") if e["id"] not in hidden]
        rows = read_rows(folder / "rows.jsonl.gz")
        return cls(
            folder.name,
            group,
            [Entity(e["name"], id=e["id"], aliases=e.get("aliases", ())) for e in entities],
            [row.get("name") or row["text"][row["start"] : row["end"]] for row in rows],
            np.array([None if row["gold"] in hidden else row["gold"] for row in rows], object),
            np.array(
                [zlib.crc32((row.get("name") or row["id"]).encode()) % 2 for row in rows], bool
            ),
        )


def table(answers: list[tuple[Catalogue, np.ndarray, np.ndarray]], half: str) -> Json:
    """For each group, the accuracy of the best candidate and of the answer. Its sets count alike."""
    found = defaultdict(list)
    for own, best, answer in answers:
        rows = {"test": own.is_test, "development": ~own.is_test, "all": own.is_test | True}[half]
        matched = rows & own.gold.astype(bool)
        found[own.group].append(
            [(best == own.gold)[matched].mean(), (answer == own.gold)[rows].mean()]
        )
    means = {group: np.mean(own, axis=0) for group, own in found.items()}
    return {
        g: own.tolist() for g, own in (means | {"mean": np.mean([*means.values()], axis=0)}).items()
    }


def rival(label: str) -> Json:
    scored = []
    for own in catalogues:
        names, ids = zip(
            *((n, e.id) for e in own.entities for n in (e.name, *e.aliases)), strict=True
        )
        if not (path := args.work / "rivals" / f"{label} {own.name}.npy").exists():
            path.parent.mkdir(exist_ok=True)
            np.save(path, MATCHERS[label](list(names), own.queries))
        at, scores = np.load(path)
        scored.append((own, np.array(ids, object)[at.astype(int)], scores))

    def answers(least: float) -> list[tuple[Catalogue, np.ndarray, np.ndarray]]:
        return [(own, best, np.where(scores >= least, best, None)) for own, best, scores in scored]

    least = max(THRESHOLDS, key=lambda own: table(answers(own), "development")["mean"][1])
    return {"threshold": least} | {half: table(answers(least), half) for half in ("test", "all")}


def calibration_gains(linker: Linker, own: Catalogue, right: np.ndarray) -> Json:
    """On the test half, from labels of the other."""
    labels = [
        {"name": own.queries[at], "gold": own.gold[at]} for at in np.flatnonzero(~own.is_test)
    ]
    test, gains = (
        [{"name": own.queries[at]} for at in np.flatnonzero(own.is_test)],
        defaultdict(list),
    )
    for count, draws in DRAWS.items():
        for seed in range(draws * (len(labels) >= count and len(test) >= 200)):
            installed = calibrate(linker, random.Random(seed).sample(labels, count))["installed"]
            answers = np.array([link.entity for link in linker.link(test)], object)
            gains[count].append(
                (answers == own.gold[own.is_test]).mean() - right[own.is_test].mean()
            )
            if installed:
                undo(linker.index)
    return {str(count): own for count, own in gains.items()}


args, encoder = arguments(__doc__, "data", "work"), Encoder.load(device="cpu")
files = {group: sorted((args.data / "catalogues" / group).rglob("hidden.txt")) for group in GROUPS}
catalogues = [Catalogue.read(file.parent, group) for group, own in files.items() for file in own]
answers, confidences, calibrated = [], [], {}
for own in catalogues:
    if not (folder := args.work / "catalogues" / own.name).exists():
        Index.build(own.entities, encoder, folder=folder)
    ranker = Ranker.load(args.work / "rankers" / own.group.removesuffix("-en").removesuffix("-de"))
    assert ranker.key != Ranker.load().key, "run recipes/fit_ranker.py first"
    links = (linker := Linker(encoder, Index.load(folder), ranker=ranker)).link(
        {"name": q} for q in own.queries
    )
    best = np.array(
        [link.candidates[0].entity if link.candidates else None for link in links], object
    )
    answers.append((own, best, answer := np.array([link.entity for link in links], object)))
    confidences.append([[link.confidence for link in links], answer == own.gold, own.is_test])
    if gains := calibration_gains(linker, own, answer == own.gold):
        calibrated[own.name] = gains
confidence, right, is_test = np.hstack(confidences)
band = np.minimum(confidence * 10, 9).astype(int)
errors = {
    half: np.abs(np.bincount(band, (right - confidence) * rows)).sum() / rows.sum()
    for half, rows in {"test": is_test, "all": np.ones(len(band))}.items()
}
ours = {half: table(answers, half) for half in ("test", "all")} | {"calibration_error": errors}
results = {"typevec": ours} | {label: rival(label) for label in MATCHERS}
record("catalogues", results | {"gain from calibrate": calibrated}, shown=False)
for label, own in results.items():
    for half in ("test", "all"):
        cells = (f"{100 * best:.1f} / {100 * answer:.1f}" for best, answer in own[half].values())
        print(f"| {label}, {half} | {' | '.join(cells)} |")
print(
    errors,
    {
        name: {n: np.round(100 * np.array(g), 1) for n, g in own.items()}
        for name, own in calibrated.items()
    },
)
