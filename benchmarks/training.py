"""UFET's macro F1 for a pair and a span model, what the optional losses do, and `prepare`'s speed.

python benchmarks/training.py DATA WORK --part ufet|losses|prepare
"""

import bz2
import random

from common import (
    Json,
    arguments,
    is_development,
    linking_set,
    read_rows,
    record,
    typevec,
    write_rows,
)

from typevec import Encoder, Linker
from typevec.evaluation.linking import evaluate_linking
from typevec.evaluation.typing import evaluate_typing
from typevec.files.source import Source
from typevec.support import storage
from typevec.support.processes import usable_cores
from typevec.training.corpus import is_held_out

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def train(*options: object) -> Encoder:
    storage.remove(args.work / "model")
    typevec("train", *options, "-o", args.work / "model", "--precision", "bf16", "--restart")
    return Encoder.load(args.work / "model", precision="fp32")


def ufet() -> Json:
    folder, results = args.data / "typing/ufet", {}
    settings = [
        "--epochs",
        10,
        "--learning-rate",
        2e-4,
        "--head-learning-rate",
        2e-3,
        "--positive-weight",
        2,
    ]
    development = write_rows(args.work / "dev.jsonl", read_rows(folder / "dev.json")[:500])
    for architecture in ("pair", "span"):
        encoder = train(
            folder / "train.json",
            "--dev",
            development,
            "--types",
            folder / "types.txt",
            "--encoder",
            ENCODER,
            "--architecture",
            architecture,
            *settings,
        )
        results[architecture] = evaluate_typing(
            encoder, Source(folder / "test.json", "embed").rows()
        ).to_json()
    return results


def losses() -> Json:
    """The built-in recipe on a small sample, from the plain encoder: each loss against none."""
    rng, wikipedia = random.Random(0), args.data / "wikipedia"
    entities = {
        e["name"]: e for e in read_rows(wikipedia / "entities.jsonl.gz") if e.get("categories")
    }
    passages = [
        p | {"mentions": [m for m in p["mentions"] if m["gold"] in entities]}
        for p in read_rows(wikipedia / "passages.jsonl.gz")
    ]
    passages = [p for p in passages if len(p["mentions"]) > 2 and len(p["text"]) < 450]
    seen, unseen = (
        rng.sample([p for p in passages if is_held_out(p["page"]) == held], n)
        for held, n in ((False, 800), (True, 250))
    )
    for mention in (m for passage in unseen for m in passage["mentions"]):
        mention["categories"] = entities[mention["gold"]]["categories"]
    short = [e | {"description": e["description"][:120]} for e in entities.values()]
    data = [
        write_rows(args.work / "passages.jsonl", seen),
        "--entities",
        write_rows(args.work / "entities.jsonl", short),
    ]
    settings = [
        "--encoder",
        ENCODER,
        "--epochs",
        2,
        "--learning-rate",
        2e-4,
        "--head-learning-rate",
        2e-3,
        "--min-count",
        3,
    ]
    test, results = (
        [row for row in linking_set(args.data, "candidates") if not is_development(row)],
        {},
    )
    for extra in (
        "",
        "--hyperlink-loss context",
        "--hyperlink-loss mention",
        "--augment 0.3 --rival-weight 5",
    ):
        encoder = train(*data, *settings, *extra.split())
        typing, linking = (
            evaluate_typing(encoder, unseen),
            evaluate_linking(Linker(encoder, cosine_only=True), test),
        )
        results[extra or "types alone"] = {
            "typing_f1": vars(typing.figures["f1"]),
            "linking": vars(linking.figures["accuracy"]),
        }
    return results


def prepare() -> Json:
    dump = args.data / "wikipedia/dump-sample.xml.bz2"
    storage.remove(args.work / "prepared")
    time, peak = typevec("prepare", dump, "-o", args.work / "prepared")
    return {
        "core_hours_for_100_gb_of_xml": usable_cores()
        * time
        / 3600
        * 1e11
        / len(bz2.open(dump).read()),
        "largest_process_mb": peak,
    }


args = arguments(__doc__, "data", "work", part="ufet")
record(f"training-{args.part}", {"ufet": ufet, "losses": losses, "prepare": prepare}[args.part]())
