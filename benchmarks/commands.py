"""Every command and public call, with a few rows and with many, on Wikipedia's passages.

python benchmarks/commands.py DATA WORK

WORK holds the index from entities.py. `serve`, `train` and `prepare` have scripts of their own.
"""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
from common import Json, arguments, command, mentions_of, read_rows, record, typevec, write_rows

from typevec import Encoder, Entity, Index, Linker, TypeVectors
from typevec.benchmark import timing
from typevec.model.folder import BUILT_IN

SIZES = {"small": 8, "large": 2000}  # passages, or entities


def commands(rows: list[Json], entities: list[Json], here: Path) -> dict[str, float]:
    mentions, kb, own = write_rows(here / "m.jsonl", rows), args.work / "index", here / "kb"
    plain = write_rows(here / "plain.jsonl", ({"text": row["text"]} for row in rows))
    added = write_rows(here / "e.jsonl", entities)
    typed = write_rows(here / "typed.jsonl", (e | {"types": ["person"]} for e in entities))
    lines: dict[str, list[object]] = {
        "info": ["info"],
        "types": ["types", rows[0]["text"][:200]],
        "embed to a pipe": ["embed", mentions],
        **{
            f"embed to .{kind}": ["embed", mentions, "-o", here / f"v.{kind}"]
            for kind in ("parquet", "jsonl", "csv", "xlsx")
        },
        "embed --dense": ["embed", mentions, "--dense", "-o", here / "v.npy"],
        "search": ["search", kb, mentions, "-o", here / "s.jsonl"],
        "link": ["link", mentions, "--kb", kb, "-o", here / "l.jsonl"],
        "link --explain to .csv": ["link", mentions, "--kb", kb, "--explain", "-o", here / "l.csv"],
        "link, plain documents": ["link", plain, "--kb", kb, "-o", here / "p.jsonl"],
        "evaluate linking": ["evaluate", "linking", mentions, "--kb", kb],
        "reduce": ["reduce", mentions, "--kb", kb, "--keep", 100, "-o", here / "mask.tsv"],
        "calibrate": ["calibrate", mentions, "--kb", shutil.copytree(kb, here / "copy")],
        "index info": ["index", "info", kb],
        "index add": ["index", "add", here / "copy", added],
        "index remove": ["index", "remove", here / "copy", *(e["name"] for e in entities[:500])],
        "embed, entities": ["embed", added, "-o", here / "e.parquet"],
        "index build": ["index", "build", added, "-o", own],
        "index reembed": ["index", "reembed", own],
        "evaluate typing": ["evaluate", "typing", typed],
        "export": ["export", BUILT_IN, "-o", here / "model"],
    }
    return {name: typevec(*line)[0] for name, line in lines.items()}


def calls(rows: list[Json], entities: list[Json], here: Path) -> dict[str, float]:
    mentions = mentions_of(rows)
    records = [Entity(e["name"], e["description"]) for e in entities]
    vectors, table = encoder.embed(mentions), pa.Table.from_pylist(rows)
    linker.link(mentions[:64])
    runs: dict[str, Callable[[], object]] = {
        "Encoder.load": lambda: Encoder.load().embed(mentions[:1]),
        "Encoder.embed": lambda: encoder.embed(mentions),
        "Encoder.embed, a table": lambda: encoder.embed(table),
        "Encoder.cosines": lambda: encoder.cosines(
            zip(mentions[::2], mentions[1::2], strict=False)
        ),
        "TypeVectors.top": lambda: [vectors.top(row) for row in range(len(vectors))],
        "TypeVectors.to_scipy": vectors.to_scipy,
        "TypeVectors.to_numpy": vectors.to_numpy,
        "TypeVectors.save": lambda: vectors.save(here / "saved.parquet"),
        "TypeVectors.load": lambda: TypeVectors.load(here / "saved.parquet"),
        "Index.load": lambda: Index.load(args.work / "index"),
        "Index.search": lambda: index.search(vectors),
        "Index[id]": lambda: [index[entity.id] for entity in records],
        "Index.build": lambda: Index.build(records, encoder).save(here / "built"),
        "Linker, its first link": lambda: Linker(encoder, index).link(mentions[:1]),
        "Linker.link": lambda: linker.link(mentions),
        "Linker.link, explained": lambda: linker.link(mentions, explain=True),
    }
    return {name: timing.elapsed(run) for name, run in runs.items()}


args = arguments(__doc__, "data", "work")
passages = read_rows(args.data / "wikipedia/passages.jsonl.gz")[150_000:]
described = read_rows(args.data / "wikipedia/entities.jsonl.gz")[200_000::50]
index = Index.load(args.work / "index")
encoder = Encoder.for_index(index, device="cpu")
linker, results = Linker(encoder, index), {}
for size, count in SIZES.items():
    with tempfile.TemporaryDirectory(dir=args.work) as folder:
        inputs = passages[:count], described[:count], Path(folder)
        results[size] = {
            "mentions": len(mentions_of(inputs[0])),
            "entities": len(inputs[1]),
            "seconds": {
                "import onnxruntime": command("-c", "import onnxruntime")[0],
                **commands(*inputs),
                **calls(*inputs),
            },
        }
record("commands", results)
