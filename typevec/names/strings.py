"""Columns of strings, and their hashes. Indexes store those, so a change is a format change."""

from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from typevec.support.arrays import bounds_of
from typevec.support.threads import computed_once

_BASE = 0x9E3779B97F4A7C15  # odd, and so it has an inverse


def _new_powers(count: int) -> list[np.ndarray]:
    return [np.cumprod(np.full(count, own, np.uint64)) for own in (_BASE, pow(_BASE, -1, 1 << 64))]


_SHORT, _kept_powers = 1 << 19, cache(_new_powers)


def _powers(last: int) -> list[np.ndarray]:
    """The base's powers from the first, and its inverse's, up to place `last` or further."""
    size = 1 << last.bit_length()
    return _kept_powers(size) if size <= _SHORT else _new_powers(last + 1)


class Joined:
    """Any run of neighbouring strings as one, and its hash. Where they were split has no part."""

    def __init__(self, strings: pa.Array) -> None:
        _, offsets, self._data = strings.buffers()
        self.offsets = np.frombuffer(offsets, np.int32, len(strings) + 1, 4 * strings.offset)

    @property
    def bytes(self) -> np.ndarray:
        return np.frombuffer(self._data or b"", np.uint8, self.offsets[-1])

    def strings(self, bounds: np.ndarray) -> pa.Array:
        buffers = [None, pa.py_buffer(self.offsets[bounds]), self._data]
        return pa.Array.from_buffers(pa.string(), len(bounds) - 1, buffers)

    @computed_once
    def _running(self) -> tuple[np.ndarray, np.ndarray]:
        powers, inverses = _powers(len(content := self.bytes))
        totals = np.zeros(len(content) + 1, np.uint64)
        np.cumsum(content * powers[1 : len(totals)], out=totals[1:])
        return totals.take(self.offsets), inverses.take(self.offsets)

    def hashes(self, starts: Any, ends: Any) -> np.ndarray:
        """uint64, and 0 for no text."""
        totals, inverses = self._running
        return (totals[ends] - totals[starts]) * inverses[starts]


class Hashed:
    """Some strings' `hashes`, from which those of any sequence of them follow."""

    def __init__(self, strings: pa.Array) -> None:
        self.strings, joined = strings, Joined(strings)
        self.hashes = joined.hashes(slice(None, -1), slice(1, None))
        self._sizes = np.diff(joined.offsets)

    def of_runs(self, at: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """As `Joined(strings.take(at)).hashes(starts, ends)`, with no text read again."""
        return run_hashes(self.hashes.take(at), bounds_of(self._sizes.take(at)), starts, ends)


def run_hashes(
    values: np.ndarray, offsets: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    """Of some runs of values, each of which stands for the text from its offset to the next."""
    powers, inverses = _powers(int(offsets[-1]))
    totals = np.zeros(len(values) + 1, np.uint64)
    np.cumsum(values * powers.take(offsets[:-1]), out=totals[1:])
    return (totals[ends] - totals[starts]) * inverses[offsets[starts]]


def hashes(strings: pa.Array) -> np.ndarray:
    return Hashed(strings).hashes


def shortened(full: np.ndarray) -> np.ndarray:
    return (full >> np.uint64(32)).astype(np.uint32)


def short_hashes(strings: pa.Array) -> np.ndarray:
    return shortened(hashes(strings))


def numbered(strings: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The distinct strings, and each one's place among those."""
    encoded = strings.dictionary_encode()
    return encoded.dictionary, encoded.indices.to_numpy().astype(np.int64)


def objects(strings: pa.Array) -> np.ndarray:
    """As Python's strings."""
    return strings.to_numpy(zero_copy_only=False)


def replaced(strings: pa.Array, at: np.ndarray, others: pa.Array | list[str]) -> pa.Array:
    """With `others` in the places `at`."""
    if not len(at):
        return strings
    place = np.arange(len(strings))
    place[at] = len(strings) + np.arange(len(at))
    others = pa.array(others, pa.string()) if isinstance(others, list) else others
    return pa.concat_arrays([strings, others]).take(place)
