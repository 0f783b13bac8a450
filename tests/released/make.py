"""Makes `0.1.0.tar.xz`: what release 0.1.0 stores, what it answered, and its manual's programs.

    python tests/released/make.py CHECKOUT TYPEVEC

CHECKOUT holds commit 49092a8, and TYPEVEC is the command that was installed from it.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import make_checkpoint, mention_rows, read_jsonl, write_jsonl

checkout, command = (Path(argument).absolute() for argument in sys.argv[1:])
archive = Path(__file__).resolve().with_name("0.1.0.tar.xz")


def run(line, status=0):
    assert subprocess.call([command, *line.split()]) == status


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    shutil.copytree(checkout / "examples", "examples")
    shutil.copytree(checkout / "docs", "docs", ignore=shutil.ignore_patterns("*.png"))
    shutil.copy(checkout / "README.md", "docs")
    entities, mentions = "examples/entities.jsonl", "examples/mentions.jsonl"

    run(f"index build {entities} -o kb")
    oslo = {"id": "oslo", "name": "Oslo", "description": "The capital of Norway."}
    write_jsonl("more.jsonl", [oslo | {"aliases": {"Christiania": 3}}])
    run("index add kb more.jsonl")
    run("index remove kb queen-band")
    # This user takes a name in lower case for no name at all.
    kept = [e for e in read_jsonl(Path(entities)) if e["id"] != "queen-band"]
    labels = [{"name": e["name"], "gold": e["id"]} for e in kept]
    labels += [{"name": e["name"].lower(), "gold": None} for e in kept]
    write_jsonl("labels.jsonl", labels * 2)
    run("calibrate labels.jsonl --kb kb")
    run("link labels.jsonl --kb kb -o kb-links.jsonl")
    run(f"search kb {mentions} --top 3 -o kb-neighbors.jsonl")

    run(f"reduce {mentions} --kb {entities} --keep 200 -o mask.tsv")
    run(f"index build {entities} --mask mask.tsv --top-k 32 -o masked-kb")
    run(f"search masked-kb {mentions} --top 3 -o masked-kb-neighbors.jsonl")
    run(f"embed {entities} -o vectors.parquet")
    run(f"embed {entities} -o vectors.jsonl")

    make_checkpoint(Path("checkpoint"), "roberta")
    run("export checkpoint -o model")
    shutil.rmtree("checkpoint")
    weights = json.loads((checkout / "typevec/builtin/typevec-scoring.json").read_text())
    for situation in ("counted", "described", "names"):
        for own in weights[situation].values():
            own["lower-case mention"] = -12.0
    Path("model/typevec-scoring.json").write_text(json.dumps(weights))
    run(f"embed {mentions} --model model --top-k 8 --precision fp32 -o model-vectors.jsonl")

    rows = mention_rows(60)
    rows[45]["end"] = 999  # it stops each job after four shards
    write_jsonl("rows.jsonl", rows)
    run("embed rows.jsonl --top-k 8 --shard-size 10 -o embed-job/", status=1)
    run("link rows.jsonl --kb kb --shard-size 10 -o link-job/", status=1)

    with tarfile.open(archive, "w:xz") as tar:
        for path in sorted(Path().iterdir()):
            tar.add(path, filter=anonymous)
