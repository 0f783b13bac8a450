"""Type names that mean the same."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from typevec.names.spelling import singular

_SPELLINGS = [("isation", "ization"), ("centre", "center"), ("theatre", "theater"), ("bour", "bor")]
_SPELLINGS += [("programme", "program"), ("colour", "color"), ("medallist", "medalist")]


def twin_key(name: str) -> str:
    """The same for `city` and `cities`, and for `organisation` and `organization`."""
    for british, american in _SPELLINGS:
        name = name.replace(british, american)
    return " ".join(singular(word) for word in re.split(r"[ -]", name) if word != "the")


class TypeIds:
    """Finds a label in a vocabulary: as it is, or else as a twin (`cities` for `city`)."""

    def __init__(self, types: Sequence[str]) -> None:
        self._twins = {_loose(name): at for at, name in reversed(list(enumerate(types)))}
        self._exact = {name: at for at, name in enumerate(types)}

    def get(self, name: str) -> int | None:
        return self._exact.get(name, self._twins.get(_loose(name)))

    def __call__(self, names: Iterable[str]) -> list[int]:
        return sorted({at for name in names if (at := self.get(name)) is not None})


@lru_cache(1 << 18)
def _loose(name: str) -> str:
    return twin_key(name.lower().replace("_", " "))
