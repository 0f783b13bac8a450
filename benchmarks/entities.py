"""Embed and index all of Wikipedia's sample entities from the command line, for peak memory.

python benchmarks/entities.py DATA WORK

It leaves WORK/vectors.parquet and WORK/index, which the other benchmarks read.
"""

from common import arguments, record, typevec

from typevec import Index

args = arguments(__doc__, "data", "work")
entities, vectors = args.data / "wikipedia/entities.jsonl.gz", args.work / "vectors.parquet"
embedding, embedding_peak = typevec("embed", entities, "-o", vectors)
building, building_peak = typevec(
    "index", "build", entities, "--vectors", vectors, "-o", args.work / "index"
)
info = Index.load(args.work / "index").info()
results = {
    "entities": info["entities"],
    "embed_peak_mb": embedding_peak,
    "build_peak_mb": building_peak,
    "build_time_over_embed_time": building / embedding,
    "bytes_an_entity": info["bytes"] / info["entities"],
    "segments": info["segments"],
}
record("entities", results)
