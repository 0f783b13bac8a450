"""Columns of strings, and their hashes. Indexes store those, so a change is a format change."""

from functools import cache

import numpy as np
import pyarrow as pa

from typevec.support.arrays import bounds_of

_BASE = 0x9E3779B97F4A7C15  # odd, and so it has an inverse


def _new_powers(count: int) -> list[np.ndarray]:
    return [np.cumprod(np.full(count, own, np.uint64)) for own in (_BASE, pow(_BASE, -1, 1 << 64))]


_SHORT, _kept_powers = 1 << 19, cache(_new_powers)


def _powers(last: int) -> list[np.ndarray]:
    """The base's powers from the first, and its inverse's, up to place `last` or further."""
    size = 1 << last.bit_length()
    return _kept_powers(size) if size <= _SHORT else _new_powers(last + 1)


class Joined:
    """Any run of neighbouring strings as one."""

    def __init__(self, strings: pa.Array) -> None:
        _, offsets, self._data = strings.buffers()
        self.offsets = np.frombuffer(offsets, np.int32, len(strings) + 1, 4 * strings.offset)

    @property
    def bytes(self) -> np.ndarray:
        return np.frombuffer(self._data or b"", np.uint8, self.offsets[-1])

    def strings(self, bounds: np.ndarray) -> pa.Array:
        buffers = [None, pa.py_buffer(self.offsets[bounds]), self._data]
        return pa.Array.from_buffers(pa.string(), len(bounds) - 1, buffers)


class Hashed:
    """Some strings' `hashes`, from which those of any sequence of them follow."""

    def __init__(self, strings: pa.Array) -> None:
        self.strings, joined = strings, Joined(strings)
        self.hashes = span_hashes(joined.bytes, joined.offsets[:-1], joined.offsets[1:])
        self._sizes = np.diff(joined.offsets)

    def of_runs(self, at: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """The hashes of some runs of `strings.take(at)`. Where those were split has no part."""
        offsets = bounds_of(self._sizes.take(at))
        powers, inverses = _powers(int(offsets[-1]))
        terms = self.hashes.take(at) * powers.take(offsets[:-1])
        return _totals(terms, starts, ends) * inverses[offsets[starts]]


def span_hashes(codes: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """uint64, and 0 for no text. Even the first code is scrambled, so a small number may be added."""
    powers, inverses = _powers(len(codes))
    return _totals(codes * powers[1 : len(codes) + 1], starts, ends) * inverses.take(starts)


def _totals(terms: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    running = np.zeros(len(terms) + 1, np.uint64)
    np.cumsum(terms, out=running[1:])
    return running.take(ends) - running.take(starts)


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
