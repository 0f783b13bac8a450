"""Recall against speed on Wikipedia's entities, and size, memory and speed at ten times as many.

python benchmarks/search.py DATA WORK      (after entities.py; it needs 8 GB of disk)
"""

import json
import random
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import faiss
import matplotlib.pyplot as plt
import numpy as np
import pyarrow as pa
from common import (
    Json,
    arguments,
    command,
    linking_set,
    mentions_of,
    read_rows,
    record,
    seconds,
    typevec,
    write_rows,
)
from scipy import sparse
from sparse_dot_topn import sp_matmul_topn

from typevec import Encoder, Index, TypeVectors
from typevec.files.writers import write_tables
from typevec.index.embedded import Embedded
from typevec.records import text_checksum
from typevec.support.processes import usable_cores
from typevec.vectors import TEXT_CHECKSUM

COPIES, FLAT_ROWS = 10, 20_000
QUERY = """
import json, sys, time
from typevec import Index, TypeVectors
vectors, start = TypeVectors.load(sys.argv[2]), time.perf_counter()
index = Index.load(sys.argv[1]); index.search(vectors[:1])
json.dump(time.perf_counter() - start, open(sys.argv[3], "w"))
index.search(vectors)
"""


def recall(cosines: np.ndarray, exact: np.ndarray) -> float:
    return float((cosines[: len(exact)] >= exact[:, -1:] - 1e-5).mean())


def perturbed(index: Index, path: Path) -> Iterator[pa.Table]:
    """Copies with their probabilities scaled at random, and a tenth of their types replaced."""
    rng = np.random.default_rng(0)
    for copy in range(COPIES):
        embedded = Embedded(path, Encoder.load())
        for text in index.catalogue.text():
            vectors = embedded.take(text)
            ids, values = vectors.type_ids, vectors.probabilities
            if copy:
                others = rng.permuted(ids, axis=0)
                is_new = ~(others[:, :, None] == ids[:, None, :32]).any(axis=2) & (
                    np.arange(128) < 32
                )
                ids = np.where(is_new & (rng.random(ids.shape) < 0.1), others, ids)
                values = np.minimum(1, values * rng.lognormal(0, 0.3, ids.shape)).astype(np.float32)
                order = np.argsort(
                    ids, axis=1, kind="stable"
                )  # a type that is there twice keeps one
                repeats = np.diff(np.take_along_axis(ids, order, 1), prepend=-1) == 0
                values[np.nonzero(repeats)[0], order[repeats]] = 0
            names = pa.array([f"{name} {copy}" for name in text["name"].to_pylist()])
            table = replace(vectors, type_ids=ids, probabilities=values).to_arrow()
            keys = {"id": names, "mention": names, "start": pa.nulls(len(names), pa.int64())}
            texts = zip(names.to_pylist(), text["description"].to_pylist(), strict=True)
            keys[TEXT_CHECKSUM] = pa.array([text_checksum(*own) for own in texts], pa.uint32())
            yield pa.table(
                keys | dict(zip(table.column_names, table.columns, strict=True)),
                metadata={**table.schema.metadata, "ranks": "128"},
            )


def tenfold(index: Index, vectors: TypeVectors) -> Json:
    work, entities = args.work, read_rows(args.data / "wikipedia/entities.jsonl.gz")
    rows = (
        {"name": f"{e['name']} {c}", "description": e["description"], "aliases": e.get("aliases")}
        for c in range(COPIES)
        for e in entities
    )
    write_rows(work / "tenfold.jsonl", rows)
    write_tables(work / "tenfold.parquet", perturbed(index, work / "vectors.parquet"))
    _, building = typevec(
        "index",
        "build",
        work / "tenfold.jsonl",
        "--vectors",
        work / "tenfold.parquet",
        "-o",
        work / "tenfold",
    )
    vectors.save(work / "queries.parquet")
    _, querying = command(
        "-c", QUERY, work / "tenfold", work / "queries.parquet", work / "opened.json"
    )
    large = Index.load(work / "tenfold")
    times = seconds(
        {"small": lambda: index.search(vectors), "large": lambda: large.search(vectors)}
    )
    return {
        "entities": len(large),
        "bytes_an_entity": large.info()["bytes"] / len(large),
        "build_peak_mb": building,
        "query_peak_mb": querying,
        "seconds_to_open_and_answer_once": json.loads((work / "opened.json").read_text()),
        "rate_over_small_rate": times["small"] / times["large"],
        "recall": recall(
            large.search(vectors[:256])[1], large.search(vectors[:256], exact=True)[1]
        ),
        "settings": large.info()["segments"],
    }


args = arguments(__doc__, "data", "work")
index = Index.load(args.work / "index")
mentions = [
    m
    for name in ("tweeki", "reddit-posts", "wned-wiki")
    for m in mentions_of(linking_set(args.data, name))
]
vectors = Encoder.for_index(index, device="cpu").embed(mentions)[
    random.Random(0).sample(range(len(mentions)), 4096)
]
few, (part,) = sparse.csr_matrix(index.queries(vectors[:1024]).matrix()), index.catalogue.parts
stored, own = part.segment.vectors[:], part.segment.about.search
by_type, flat = sparse.csr_matrix(stored.matrix().T), faiss.IndexFlatIP(stored.width)
flat.add(stored[:FLAT_ROWS].matrix().toarray())
exact = sp_matmul_topn(few, by_type, 10, sort=True, n_threads=usable_cores()).data.reshape(-1, 10)
peers = seconds(
    {
        "sparse_dot_topn": lambda: sp_matmul_topn(few, by_type, 10, n_threads=usable_cores()),
        "IndexFlatIP": lambda: flat.search(few.toarray(), 10),
        "typevec --exact": lambda: index.search(vectors[:1024], exact=True),
    },
    rounds=2,
)
peers["IndexFlatIP"] *= len(index) / FLAT_ROWS  # all of it would take 12 GB
points = {
    name: {"recall": 1, "speed": peers["sparse_dot_topn"] / time} for name, time in peers.items()
}
for probes, rescored in sorted(
    {(8, 40), (16, 48), (32, 64), (64, 100), (256, 512), (own.probes, own.rescored)}
):
    part.segment.about = replace(
        part.segment.about, search=replace(own, probes=probes, rescored=rescored)
    )
    time = seconds({"": lambda: index.search(vectors)})[""] / 4
    name = "typevec" if (probes, rescored) == (own.probes, own.rescored) else f"{probes} probes"
    points[name] = {
        "recall": recall(index.search(vectors[:1024])[1], exact),
        "speed": peers["sparse_dot_topn"] / time,
    }

figure, axes = plt.subplots(figsize=(6.4, 4), layout="constrained")
curve = [point for name, point in points.items() if name not in peers]
axes.plot([p["recall"] for p in curve], [p["speed"] for p in curve], ".-")
for name in ("typevec", *peers):
    axes.plot(*points[name].values(), "o", label=name)
axes.set(
    yscale="log",
    xlabel="recall@10",
    ylabel="queries a second, over sparse_dot_topn's",
    title=f"{len(index):,} entities",
)
axes.legend()
figure.savefig(Path(__file__).parent / "results/search.png", dpi=110)
record("search", {"points": points, "tenfold": tenfold(Index.load(args.work / "index"), vectors)})
