"""Make the model that `--model fast` names.

    python recipes/fast.py DATA WORK

`typevec/builtin/README.md` says what it learns from. No file of DATA/linking is read.
"""

import argparse
import logging
import random
import re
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

PASSAGES, ENTITIES, EXCERPTS, SHORTENED, TAGGER_EPOCHS = 70_000, 25_000, 70_000, 0.15, 3
CAPITALISED = re.compile(r"\b[A-Z]\w+(?: [A-Z]\w+)*")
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


def first_lessons(data: Path, passages: list[Json], rng: random.Random) -> dict[str, list[Json]]:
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


def excerpt(row: Json, reach: int, rng: random.Random) -> Json:
    """The words around one mention, in which every run of capitalised words is a mention too."""
    text, middle = row["text"], rng.choice(row["mentions"] or [{"start": 0, "end": reach}])
    start = text.rfind(" ", 0, max(0, middle["start"] - reach)) + 1
    end = f"{text} ".find(" ", min(len(text), middle["end"] + reach))
    mentions = [own for own in row["mentions"] if start <= own["start"] and own["end"] <= end]
    for found in CAPITALISED.finditer(text, start, end):
        if not any(own["start"] < found.end() and found.start() < own["end"] for own in mentions):
            mentions.append({"start": found.start(), "end": found.end()})
    moved = [own | {"start": own["start"] - start, "end": own["end"] - start} for own in mentions]
    return {"text": text[start:end], "mentions": moved}


def second_lessons(data: Path, passages: list[Json], rng: random.Random) -> dict[str, list[Json]]:
    """Short texts that are full of names teach more for each token."""
    entities = rng.sample(read(data / "wikipedia/entities.jsonl.gz"), EXCERPTS)
    texts = rng.sample(passages, EXCERPTS)
    texts += [{"text": own["description"], "mentions": []} for own in entities]
    for name in INFORMAL:
        texts += read(data / f"names/{name}-train.jsonl.gz")
    cut = (excerpt(row, rng.choice([50, 50, 80, 200]), rng) for row in texts)
    described = [{"name": own["name"], "description": own["description"]} for own in entities[::6]]
    return {"texts": [shortened(row, rng) for row in cut if row["mentions"]], "entities": described}


def distil(data: Path, work: Path) -> Path:
    passages = [row for row in read(data / "wikipedia/passages.jsonl.gz") if row["mentions"]]
    passes = [
        (first_lessons, {"batch_size": 96, "rival_weight": 10}),
        (second_lessons, {"batch_size": 320, "rival_weight": 20, "learning_rate": 8e-4}),
    ]
    model, entities = "built-in", str(data / "wikipedia/entities.jsonl.gz")
    for number, (lessons, how) in enumerate(passes):
        if not (output := work / f"fast-{number}").exists():
            files = []
            for name, rows in lessons(data, passages, random.Random(number)).items():
                files.append(path := work / f"fast-{name}.jsonl")
                path.write_bytes(b"".join(orjson.dumps(row) + b"\n" for row in rows))
            how |= {"model": model, "teacher": "built-in", "layers": 3, "epochs": 1}
            settings = Settings([*map(str, files)], entities, skip_bad=True, **how)
            train(settings, output, Machine(precision="bf16"), reject=print)
        model = str(output)
    return output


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
install(Model.load(distil(args.data, args.work)))
model, sets = Model.load(FAST), marked_texts(args.data, args.work)
steps = [step for _, texts in sets for step in read_steps(model, texts)]
fit_tagger(model, steps, TAGGER_EPOCHS).save(FAST)
