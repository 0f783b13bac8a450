"""Type names that mean the same."""

import difflib
import re
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache

from typevec.errors import InputError
from typevec.names.words import singular

_SPELLINGS = [("isation", "ization"), ("centre", "center"), ("theatre", "theater"), ("bour", "bor")]
_SPELLINGS += [("programme", "program"), ("colour", "color"), ("medallist", "medalist")]


def twin_key(name: str) -> str:
    """The same for `city` and `cities`, and for `organisation` and `organization`."""
    for british, american in _SPELLINGS:
        name = name.replace(british, american)
    return " ".join(singular(word) for word in re.split(r"[ -]", name) if word != "the")


class TypeIds:
    """Finds a label in a vocabulary: as it is, in another case, or as a twin (`cities` for `city`)."""

    def __init__(self, types: Sequence[str]) -> None:
        self._types = types
        self._exact = {name: at for at, name in enumerate(types)}

    @cached_property
    def _inexact(self) -> dict[str, int]:
        numbered = list(enumerate(self._types))[::-1]
        return {form(name): at for form in (_loose, str.lower) for at, name in numbered}

    def get(self, name: str) -> int | None:
        if name in self._exact:
            return self._exact[name]
        return self._inexact.get(name.lower(), self._inexact.get(_loose(name)))

    def require(self, name: str) -> int:
        if (at := self.get(name)) is None:
            near = ", ".join(map(repr, difflib.get_close_matches(name.lower(), self._types, n=5)))
            hint = f"near names: {near}" if near else "try `typevec types --find`"
            raise InputError(f"the model has no type {name!r}; {hint}")
        return at

    def __call__(self, names: Iterable[str]) -> list[int]:
        return sorted({at for name in names if (at := self.get(name)) is not None})


type_ids = lru_cache(4)(TypeIds)


@lru_cache(1 << 18)
def _loose(name: str) -> str:
    return twin_key(name.lower().replace("_", " "))
