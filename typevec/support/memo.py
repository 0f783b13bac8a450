"""A cache for short texts. A dict's own lookup is faster than any function call."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_MOST, _LONGEST = 1 << 17, 100


class Memo(dict[str, T]):
    def __init__(self, compute: Callable[[str], T]) -> None:
        self._compute = compute

    def __missing__(self, text: str) -> T:
        value = self._compute(text)
        if len(self) >= _MOST:
            self.clear()
        if len(text) < _LONGEST:
            self[text] = value
        return value
