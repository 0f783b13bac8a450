"""Embed and index all of Wikipedia's sample entities from the command line, for peak memory.

python benchmarks/entities.py DATA WORK

It leaves WORK/vectors.parquet and WORK/index, which the other benchmarks read.
"""

from common import arguments, record, typevec

from typevec import Index

args = arguments(__doc__, "data", "work")
entities, vectors = args.data / "wikipedia/entities.jsonl.gz", args.work / "vectors.parquet"
_, peak = typevec("embed", entities, "-o", vectors)
typevec("index", "build", entities, "--vectors", vectors, "-o", args.work / "index")
record("entities", {"entities": len(Index.load(args.work / "index")), "embed_peak_mb": peak})
