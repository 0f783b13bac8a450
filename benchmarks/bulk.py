"""Jobs: growth with the input, the command line against Python, and Ray against a local run.

python benchmarks/bulk.py DATA WORK [--ray ADDRESS]
"""

import itertools
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import transformers
from common import arguments, read_rows, record, seconds, typevec, write_rows

from typevec import Encoder, Mention
from typevec.model.folder import BUILT_IN
from typevec.support import storage
from typevec.training.network import Network

MEDIUM = 24_000


def embed(source: Path, *options: object) -> tuple[float, float]:
    storage.remove(args.work / "out")
    return typevec("embed", source, "-o", f"{args.work / 'out'}/", *options)


def started_rate(*options: object) -> float:
    """Rows a second, from the first finished shard that both workers have had time to reach."""
    embed(args.work / "medium.jsonl", "--shard-size", 1000, *options)
    shards = sorted((args.work / "out").glob("*.parquet"), key=lambda file: file.stat().st_mtime)
    rows = sum(pq.read_metadata(file).num_rows for file in shards[2:])
    return rows / (shards[-1].stat().st_mtime - shards[1].stat().st_mtime)


args = arguments(__doc__, "data", "work", ray=None)
links = [
    {
        "text": p["text"][(left := max(0, m["start"] - 40)) : m["end"] + 40],
        "start": m["start"] - left,
        "end": m["end"] - left,
    }
    for p in read_rows(args.data / "wikipedia/passages.jsonl.gz")
    for m in p["mentions"]
]
tiny = args.work / "tiny"
config = transformers.BertConfig(
    hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=64
)
layout = {"architecture": "span", "pooling": "span"}
Network(
    transformers.BertModel(config),
    (BUILT_IN / "tokenizer.json").read_text("utf-8"),
    [*map(str, range(500))],
    layout,
).write(tiny)
Encoder.load(tiny)
growth = {}
for rows in (100_000, 1_000_000):
    source = write_rows(args.work / "large.jsonl", itertools.islice(itertools.cycle(links), rows))
    growth[rows] = embed(source, "--model", tiny)
(small_time, small_peak), (large_time, large_peak) = growth.values()
results: dict[str, object] = {
    "from 100,000 rows to 1,000,000": {
        "peak_memory": large_peak / small_peak,
        "rate": 10 * small_time / large_time,
        "peak_mb": large_peak,
    }
}

table, encoder = pa.Table.from_pylist(links[:MEDIUM]), Encoder.load()
write_rows(args.work / "medium.jsonl", links[:MEDIUM])
pyarrow.csv.write_csv(table, args.work / "medium.csv")
pq.write_table(table, args.work / "medium.parquet")
mentions = [Mention(**link) for link in links[:MEDIUM]]
runs = {
    kind: lambda kind=kind: embed(args.work / f"medium.{kind}")
    for kind in ("jsonl", "csv", "parquet")
}
times = seconds({"python": lambda: encoder.embed(mentions), **runs}, rounds=1)
results["command line over Python, start-up included"] = {
    kind: times["python"] / times[kind] for kind in runs
}
local = started_rate()
results["once started, over one process"] = {
    "--workers 2": started_rate("--workers", 2) / local,
    **({"--ray": started_rate("--ray", args.ray) / local} if args.ray else {}),
}
record("bulk", results)
