"""`cluster` on each fuzzy join's two lists put together, beside TF-IDF, and as a list grows.

python benchmarks/clusters.py DATA WORK      (after recipes/fit_ranker.py)

The ranker was not fitted on the fuzzy joins. The linkage was designed on every other set, from the
first, and the rest are the test sets. TF-IDF gets its best single threshold for the sets scored.
"""

import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from common import arguments, read_rows, record, typevec, write_rows
from scipy.sparse.csgraph import connected_components
from sklearn.feature_extraction.text import TfidfVectorizer
from sparse_dot_topn import sp_matmul_topn

from typevec import cluster
from typevec.linking.ranker import Ranker

sys.path.append(str(Path(__file__).parents[1] / "recipes"))
from damage import respell

THRESHOLDS = np.arange(0.5, 1, 0.01)


def joined_lists(data: Path) -> dict[str, tuple[list[str], np.ndarray]]:
    found = {}
    for folder in sorted((data / "catalogues/fuzzy-joins").iterdir()):
        entities, rows = (read_rows(folder / f"{name}.jsonl.gz") for name in ("entities", "rows"))
        things = [own["id"] for own in entities] + [own["gold"] or own["name"] for own in rows]
        found[folder.name] = [own["name"] for own in entities + rows], np.array(things)
    return found


def respelt_lists(
    lists: dict[str, tuple[list[str], np.ndarray]],
) -> Iterator[tuple[list[str], np.ndarray]]:
    """Lists in which most things have several spellings, and a few have dozens."""
    rng = random.Random(1)
    for names, _ in [*lists.values()][1::2]:
        things = [(name, at) for at, name in enumerate(rng.sample(names[:400], 100), 1)]
        rows = {
            respell(name, "", rng): at for name, at in things for _ in range(int(40 / at**0.7) + 1)
        }
        yield [*rows], np.array([*rows.values()])


def pairwise_f1(found: object, right: np.ndarray) -> float:
    def pairs(*labels: object) -> int:
        sizes = np.unique(np.c_[*labels], axis=0, return_counts=True)[1]
        return int((sizes * (sizes - 1) // 2).sum())

    found, right = (np.unique(np.asarray(own), return_inverse=True)[1] for own in (found, right))
    return 2 * pairs(found, right) / (pairs(found) + pairs(right))


def tfidf(names: list[str], right: np.ndarray) -> list[float]:
    """Connected components, at each threshold."""
    vectors = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3)).fit_transform(names)
    near = sp_matmul_topn(vectors, vectors.T.tocsr(), 50, threshold=THRESHOLDS[0])
    return [pairwise_f1(connected_components(near >= t, False)[1], right) for t in THRESHOLDS]


def compare(sets: list[tuple[list[str], np.ndarray]]) -> dict[str, float]:
    ours = np.mean([pairwise_f1(cluster(names, ranker=ranker), right) for names, right in sets])
    theirs = np.mean([tfidf(*own) for own in sets], axis=0)
    return {"typevec": ours, "TF-IDF": theirs.max(), "its threshold": THRESHOLDS[theirs.argmax()]}


def growth(sizes: list[int]) -> dict[str, float]:
    """Wikipedia's titles, then new names from their words. A fifth are copies with a slip."""
    rng, times = random.Random(0), {}
    titles = [own["name"] for own in read_rows(args.data / "wikipedia/entities.jsonl.gz")]
    longer = [title.split() for title in titles if " " in title]
    for size in sizes:
        names = rng.sample(titles, int(0.3 * size))
        while len(names) < 0.8 * size:
            names.append(" ".join(rng.choice(longer)[:1] + rng.choice(longer)[1:]))
        for name in rng.sample(names, size - len(names)):
            names.append(name[: (at := rng.randrange(len(name)))] + "e" + name[at + 1 :])
        with tempfile.TemporaryDirectory() as folder:
            path = write_rows(Path(folder, "names.jsonl"), ({"name": name} for name in names))
            seconds, peak = typevec("cluster", path, "-o", Path(folder, "out.parquet"))
        times |= {f"seconds for {size:,}": seconds, f"peak MB for {size:,}": peak}
    return times


if __name__ == "__main__":
    args = arguments(__doc__, "data", "work", sizes="100000,1000000")
    ranker, lists = Ranker.load(args.work / "rankers/fuzzy-joins"), joined_lists(args.data)
    assert ranker.key != Ranker.load().key, "run recipes/fit_ranker.py first"
    sets = [*lists.values()]
    results = {
        "all": compare(sets),
        "test": compare(sets[1::2]),
        "respelt": compare([*respelt_lists(lists)]),
    }
    record("clusters", results | growth([*map(int, filter(None, args.sizes.split(",")))]))
