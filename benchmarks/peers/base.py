"""What all the contestants have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

TOP_K = 128

# A text, a mention's start and end, and the start and end of the context that a pair model gets.
Row = tuple[str, int, int, int, int]
Top = tuple[np.ndarray, np.ndarray]  # type ids and probabilities, [rows, TOP_K]


@dataclass(frozen=True)
class Setup:
    """`folder` has a `checkpoint`, and keeps what each contestant makes of it."""

    folder: Path
    device: str
    threads: int
    one_pass: bool
    calibration: Sequence[Row]
    overlap: str = "short"  # of typevec's windows

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint"


class Contestant:
    """`embed` is timed end to end, and `run` as the model alone."""

    tunable = True
    batch_size = 32

    def embed(self, rows: Sequence[Row]) -> Any:
        return self.run(self.tokenise(rows))

    def tokenise(self, rows: Sequence[Row]) -> Any:
        raise NotImplementedError

    def run(self, batches: Any) -> Any:
        raise NotImplementedError

    def top(self, rows: Sequence[Row]) -> Top:
        """What `embed` gives, in a form that can be compared."""
        return self.embed(rows)


def pairs_of(rows: Sequence[Row]) -> list[tuple[str, str]]:
    return [(text[start:end], text[left:right]) for text, start, end, left, right in rows]
