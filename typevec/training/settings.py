"""What a training run is told. `docs/training.md` explains each setting."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from typevec.files.source import ReadOptions
from typevec.model.folder import Architecture, Pooling


@dataclass(frozen=True)
class Settings:
    data: Sequence[str]
    entities: str | None = None
    dev: str | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)
    skip_bad: bool = False
    # Where it starts
    encoder: str | None = None
    model: str | None = None
    teacher: str | None = None
    layers: int | None = None
    architecture: Architecture | None = None
    pooling: Pooling | None = None
    max_tokens: int | None = None
    # Its types
    types: str | None = None
    max_types: int = 12_000
    min_count: int = 1
    # How it learns
    epochs: float = 3
    batch_size: int = 32
    learning_rate: float | None = None
    head_learning_rate: float = 1e-3
    positive_weight: float = 1
    augment: float = 0
    rival_weight: float = 0
    hyperlink_loss: Literal["context", "mention"] | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.learning_rate is None:
            object.__setattr__(self, "learning_rate", 1.5e-3 if self.layers else 5e-5)
