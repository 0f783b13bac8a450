"""Tables linked with `match`, beside TF-IDF over the joined columns and Splink.

python benchmarks/columns.py DATA WORK      (after recipes/fit_ranker.py)

The ids of each `hidden.txt` are taken out, and each set is linked by a ranker that was not fitted
on it. Each rival gets its best threshold for the very rows that are scored, and typevec none.
"""

import logging
import zlib
from functools import cache

import numpy as np
from common import Json, arguments, read_rows, record

from typevec import Encoder, Entity, Index, Linker
from typevec.linking.ranker import Ranker

# The columns, and the one within which a rival may also search
SETS = {
    "us-towns": (["state"], "state"),
    "dblp-acm": (["authors", "venue", "year"], "year"),
    "restaurants": (["address", "city", "cuisine"], "city"),
}

Best = tuple[np.ndarray, np.ndarray]  # each row's entity, and its score


def tfidf(entities: list[Json], rows: list[Json], columns: list[str], within: str | None) -> Best:
    from sklearn.feature_extraction.text import TfidfVectorizer

    def joined(row: Json, name: str) -> str:
        return " ".join([name, *(str(row.get(c) or "") for c in columns if c != within)])

    owners = [(e, name) for e in entities for name in (e["name"], *e.get("aliases", ()))]
    vectoriser = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3))
    known = vectoriser.fit_transform([joined(*own) for own in owners])
    scores = (vectoriser.transform([joined(row, row["name"]) for row in rows]) @ known.T).toarray()
    if within:
        ours, theirs = (
            [str(own.get(within)) for own in side] for side in (rows, [e for e, _ in owners])
        )
        scores *= np.array(ours)[:, None] == np.array(theirs)
    return np.array([e["id"] for e, _ in owners], object)[scores.argmax(axis=1)], scores.max(axis=1)


def splink(entities: list[Json], rows: list[Json], columns: list[str], within: str) -> Best:
    """As its tutorial goes: u from random pairs, and m by expectation maximisation."""
    import pandas as pd
    import splink.comparison_library as compare
    from splink import DuckDBAPI, Linker, SettingsCreator, block_on

    logging.getLogger("splink").setLevel(logging.ERROR)
    database, tables = DuckDBAPI(), []
    for label, side in {"a": rows, "b": entities}.items():
        cells = {
            c: [str(own.get(c) or "").lower() or None for own in side] for c in ("name", *columns)
        }
        frame = pd.DataFrame(cells | {"unique_id": range(len(side))})
        tables.append(database.register(frame, dataset_display_name=label))
    categories = [c for c in columns if len({own.get(c) for own in entities}) < len(entities) / 5]
    comparisons = [
        compare.ExactMatch(c).configure(term_frequency_adjustments=True)
        if c in categories
        else compare.JaroWinklerAtThresholds(c, [0.95, 0.88, 0.7])
        for c in ("name", *columns)
    ]
    rules = [block_on(within), block_on("substr(name, 1, 4)")]
    settings = SettingsCreator(
        "link_only",
        comparisons=comparisons,
        blocking_rules_to_generate_predictions=rules,
        probability_two_random_records_match=0.75 / len(entities),
    )
    linker = Linker(tables, settings, log_level=logging.ERROR)
    linker.training.estimate_u_using_random_sampling(max_pairs=2e6, seed=1)
    for rule in (block_on("name"), block_on(within)):
        linker.training.estimate_parameters_using_expectation_maximisation(rule)
    pairs = linker.inference.predict().as_pandas_dataframe()
    best = pairs.sort_values(["match_weight", "unique_id_r"]).groupby("unique_id_l").tail(1)
    found, scores = np.full(len(rows), None), np.full(len(rows), -np.inf)
    found[best["unique_id_l"]] = [entities[at]["id"] for at in best["unique_id_r"]]
    scores[best["unique_id_l"]] = best["match_weight"]
    return found, scores


def at_best_threshold(found: Best, gold: np.ndarray) -> float:
    best, scores = found
    return max(
        (np.where(scores >= least, best, None) == gold).mean() for least in np.unique(scores)
    )


@cache
def prepared(name: str) -> tuple[list[Json], list[Json], np.ndarray, Linker]:
    folder = args.data / "catalogues" / name
    hidden = set((folder / "hidden.txt").read_text().splitlines())
    entities = [e for e in read_rows(folder / "entities.jsonl.gz") if e["id"] not in hidden]
    rows = read_rows(folder / "rows.jsonl.gz")
    if not (index := args.work / "columns" / name).exists():
        own = [
            Entity(e["name"], id=e["id"], aliases=e.get("aliases", ()), attributes=others(e))
            for e in entities
        ]
        Index.build(own, encoder, folder=index)
    ranker = Ranker.load(args.work / "rankers" / name)
    assert ranker.key != Ranker.load().key, "run recipes/fit_ranker.py first"
    gold = np.array([None if row["gold"] in hidden else row["gold"] for row in rows], object)
    return entities, rows, gold, Linker(encoder, Index.load(index), ranker=ranker)


def others(entity: Json) -> Json:
    return {name: cell for name, cell in entity.items() if name not in ("id", "name", "aliases")}


if __name__ == "__main__":
    args, encoder, results = arguments(__doc__, "data", "work"), Encoder.load(device="cpu"), {}
    for name, (columns, within) in SETS.items():
        entities, rows, gold, linker = prepared(name)
        is_test = np.array([zlib.crc32(row["name"].encode()) % 2 for row in rows], bool)
        answers = {
            label: np.array([link.entity for link in linker.link(rows, match=match)], object)
            for label, match in {"typevec": columns, "typevec, names alone": None}.items()
        }
        rivals = {
            "TF-IDF, joined": tfidf(entities, rows, columns, None),
            "TF-IDF, within": tfidf(entities, rows, columns, within),
            "Splink": splink(entities, rows, columns, within),
        }
        results[name] = {
            half: {label: (own == gold)[at].mean() for label, own in answers.items()}
            | {n: at_best_threshold((b[at], s[at]), gold[at]) for n, (b, s) in rivals.items()}
            for half, at in {"all": is_test | True, "test": is_test}.items()
        }
    record("columns", results)
