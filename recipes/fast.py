"""Make the model that `--model fast` names.

    python recipes/fast.py DATA WORK

`typevec/builtin/README.md` says what it learns from. No file of DATA/linking is read.
"""

import argparse
import logging
import random
from pathlib import Path

import orjson
from damage import Json
from ranker_sets import read
from tagger_sets import marked_texts

from typevec.export.exporter import store_in_int8
from typevec.model.folder import BORROWED, FAST, Model, write_model
from typevec.support import storage
from typevec.training.settings import Settings
from typevec.training.tagging import fit_tagger, read_steps
from typevec.training.trainer import Machine, train

PASSAGES, ENTITIES, SHORTENED, TAGGER_EPOCHS = 70_000, 25_000, 0.15, 3
INFORMAL = ("tweets-btc", "tweets-wnut", "web-ewt")


def shortened(row: Json, rng: random.Random) -> Json:
    """Some names are cut to their first or last word, as a text does after it has given them once."""
    text, mentions, done = "", [], 0
    for mention in sorted(row["mentions"], key=lambda own: own["start"]):
        if mention["start"] >= done:
            text += row["text"][done : mention["start"]]
            words = row["text"][mention["start"] : (done := mention["end"])]
            if words.istitle() and 2 <= len(words.split()) <= 3 and rng.random() < SHORTENED:
                words = words.split()[rng.choice([0, -1, -1])]
            span = {"start": len(text), "end": len(text := text + words)}
            mentions.append(span | {"gold": mention.get("gold")})
    return {"text": text + row["text"][done:], "mentions": mentions}


def lessons(data: Path) -> dict[str, list[Json]]:
    rng = random.Random(0)
    passages = [row for row in read(data / "wikipedia/passages.jsonl.gz") if row["mentions"]]
    texts = rng.sample(passages, PASSAGES)
    for name in ("current-events", "wikinews", "gum", "questions"):
        texts += read(data / f"news/{name}-train.jsonl.gz")
    for name in INFORMAL:
        texts += read(data / f"names/{name}-train.jsonl.gz")
    entities = rng.sample(read(data / "wikipedia/entities.jsonl.gz"), ENTITIES)
    described = [{"name": own["name"], "description": own["description"]} for own in entities]
    return {
        "texts": [shortened(row, rng) for row in texts if row["mentions"]],
        "entities": described + [{"name": own["name"]} for own in entities[::3]],
    }


def distil(data: Path, work: Path) -> None:
    files = []
    for name, rows in lessons(data).items():
        files.append(work / f"fast-{name}.jsonl")
        files[-1].write_bytes(b"".join(orjson.dumps(row) + b"\n" for row in rows))
    entities = str(data / "wikipedia/entities.jsonl.gz")
    how = {"epochs": 1, "batch_size": 96, "rival_weight": 10, "skip_bad": True}
    settings = Settings([*map(str, files)], entities, model="built-in", layers=3, **how)
    train(settings, work / "fast", Machine(precision="bf16"), reject=print)


def install(model: Model) -> None:
    """Without the tensors and files that it has in common with the built-in model."""
    own = {name: model.weight(name) for name in model.weight_files if name not in BORROWED}
    storage.remove(FAST)
    FAST.mkdir()
    write_model(FAST, model.spec, own, "", (), model.stands_for)
    store_in_int8(Model.load(FAST))
    for name in ("tokenizer.json", "types.txt"):
        (FAST / name).unlink()


parser = argparse.ArgumentParser(description=__doc__)
for name in ("data", "work"):
    parser.add_argument(name, type=Path)
args = parser.parse_args()
logging.basicConfig(level=logging.INFO)
if not (args.work / "fast").exists():
    distil(args.data, args.work)
install(Model.load(args.work / "fast"))
model, sets = Model.load(FAST), marked_texts(args.data, args.work)
steps = [step for _, texts in sets for step in read_steps(model, texts)]
fit_tagger(model, steps, TAGGER_EPOCHS).save(FAST)
