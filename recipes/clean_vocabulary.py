"""Drop a model's types that mean nothing to a reader, and merge its twins. The encoder is untouched.

python recipes/clean_vocabulary.py DATA CHECKPOINT OUTPUT

Both folders are an encoder with a type head. A merged type's row is fitted, on Wikipedia's
descriptions and passages, to the largest probability among its twins.
"""

import argparse
import gzip
import random
import re
import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
import orjson
import torch
from safetensors.numpy import load_file, save_file

from typevec import Encoder, Entity, Mention
from typevec.model.categories import Usage
from typevec.model.type_names import twin_key

# The least correlation of two types' probabilities for them to be one type.
SAME_WORD = 0.25  # "city" and "cities", though not "queen" and "queens"
SAME_OBJECT = 0.75  # "in portugal", "of portugal" and "portugal"


def readable(types: list[str], entities: list[dict]) -> list[int]:
    usage = Usage(category for entity in entities for category in entity.get("categories", ()))
    lines = Path(__file__).with_name("fragments.txt").read_text().splitlines()
    dropped = {word for line in lines if line[0].isalpha() for word in line.split()}
    kept = {word for line in lines if line[0] == "+" for word in line.split()}
    kept |= {name for entity in entities for name in entity.get("types", ()) if "  " not in name}
    # Some class names come a second time with a space misplaced: "ice hocke yplayer".
    first: dict[tuple[str, int], int] = {}
    for at, name in enumerate(types):
        if name in kept or (usage.is_readable(name) and name not in dropped):
            first.setdefault((name.replace(" ", ""), name.count(" ")), at)
    return list(first.values())


def twins(types: list[str], kept: list[int], probabilities: np.ndarray) -> list[list[int]]:
    """Groups of type ids, each led by its most frequent type."""
    alike = defaultdict(list)
    for at in kept:
        alike[twin_key(re.sub(r"^(in|of|from) ", "", types[at]))].append(at)
    groups: list[list[int]] = []
    for members in alike.values():
        own: list[list[int]] = []
        for at in members:
            for group in own:
                same_word = any(twin_key(types[at]) == twin_key(types[other]) for other in group)
                together = np.corrcoef(probabilities[:, at], probabilities[:, group].max(axis=1))[
                    0, 1
                ]
                if together >= (SAME_WORD if same_word else SAME_OBJECT):
                    group.append(at)
                    break
            else:
                own.append([at])
        groups += own
    return sorted(groups)


def merged_rows(hidden: np.ndarray, start: np.ndarray, targets: np.ndarray) -> np.ndarray:
    inputs, wanted, first = (torch.tensor(a, dtype=torch.float32) for a in (hidden, targets, start))
    rows = first.clone().requires_grad_()
    optimiser = torch.optim.LBFGS([rows], max_iter=40, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        value = torch.nn.functional.binary_cross_entropy_with_logits(
            inputs @ rows.T, wanted, reduction="sum"
        )
        value = (
            value + 20 * ((rows - first)[:, :-1] ** 2).sum()
        )  # a rare type has few examples here
        value.backward()
        return value

    optimiser.step(loss)
    return rows.detach().numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "checkpoint", "output"):
        parser.add_argument(name, type=Path)
    args, rng = parser.parse_args(), random.Random(0)
    entities = [*map(orjson.loads, gzip.open(args.data / "wikipedia/entities.jsonl.gz"))]
    passages = rng.sample(gzip.open(args.data / "wikipedia/passages.jsonl.gz").readlines(), 3000)
    items = [Entity(e["name"], e["description"][:150]) for e in rng.sample(entities, 30_000)]
    items += [
        Mention(p["text"], m["start"], m["end"])
        for p in map(orjson.loads, passages)
        for m in p["mentions"]
    ]
    encoder = Encoder.load(args.checkpoint)
    types, head = list(encoder.types), load_file(args.checkpoint / "head.safetensors")
    hidden = np.pad(encoder.hidden(items), ((0, 0), (0, 1)), constant_values=1)
    rows = np.c_[head["weight"], head["bias"]].astype(np.float32)
    probabilities = torch.sigmoid(torch.tensor(rows) @ torch.tensor(hidden).T).numpy().T

    kept = readable(types, entities)
    groups = twins(types, kept, probabilities)
    new = np.array([rows[group].mean(axis=0) for group in groups])
    merged = [at for at, group in enumerate(groups) if len(group) > 1]
    targets = np.stack([probabilities[:, groups[at]].max(axis=1) for at in merged], axis=1)
    new[merged] = merged_rows(hidden, new[merged], targets)
    print(
        f"{len(types) - len(kept):,} dropped, {len(kept) - len(groups):,} merged, {len(groups):,} left"
    )

    shutil.copytree(args.checkpoint, args.output, copy_function=shutil.copyfile)
    parts = {"weight": new[:, :-1], "bias": new[:, -1]}
    save_file(
        {k: np.ascontiguousarray(v) for k, v in parts.items()}, args.output / "head.safetensors"
    )
    # The most frequent of the names with the fewest words: "portugal" for "in portugal".
    names = [min((types[at] for at in group), key=lambda name: name.count(" ")) for group in groups]
    (args.output / "types.txt").write_text("".join(f"{name}\n" for name in names), "utf-8")


if __name__ == "__main__":
    main()
