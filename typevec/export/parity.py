"""How closely a graph follows the fp32 graph of the same weights."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from typevec.records import Entity, Item, Mention
from typevec.runtime.engine import Engine
from typevec.runtime.sessions import LOGITS
from typevec.vectors import sigmoid

# The least mean, and the least first percentile, of the cosines.
LIMITS = {"fp16": (0.999, 0.0), "int8": (0.99, 0.95)}


@dataclass(frozen=True)
class Parity:
    """Cosines between a graph's probabilities and fp32's, over all types."""

    precision: str
    mean: float
    first_percentile: float

    @property
    def passed(self) -> bool:
        mean, first_percentile = LIMITS[self.precision]
        return self.mean >= mean and self.first_percentile >= first_percentile

    def __str__(self) -> str:
        mean, first_percentile = LIMITS[self.precision]
        needs = f"{mean} and {first_percentile}" if first_percentile else f"a mean of {mean}"
        return (
            f"cosine with fp32 {self.mean:.4f} on average and {self.first_percentile:.4f} "
            f"at the 1st percentile; {self.precision} needs {needs}"
        )


def measure(engine: Engine, exact: Engine, precision: str) -> Parity:
    items = check_items()
    found = sigmoid(engine.submit(items, LOGITS).unchecked()[0]).astype(np.float64)
    expected = sigmoid(exact.submit(items, LOGITS).result()[0]).astype(np.float64)
    lengths = np.linalg.norm(found, axis=1) * np.linalg.norm(expected, axis=1)
    cosines = np.nan_to_num((found * expected).sum(axis=1) / np.maximum(lengths, 1e-300))
    return Parity(precision, float(cosines.mean()), float(np.percentile(cosines, 1)))


def check_items() -> list[Item]:
    return read_items("sentences.txt")


def read_items(file: str) -> list[Item]:
    """Lines of `name | description`, or of text with its [mentions] in brackets."""
    items: list[Item] = []
    for line in Path(__file__).with_name(file).read_text("utf-8").splitlines():
        if "|" in line:
            name, _, description = line.partition("|")
            items.append(Entity(name.strip(), description.strip()))
        text = re.sub(r"[][]", "", line)
        for number, marked in enumerate(re.finditer(r"\[.+?]", line)):
            items.append(Mention(text, marked.start() - 2 * number, marked.end() - 2 * number - 2))
    return items
