"""Small tools for ragged arrays, whose row `i` runs from `bounds[i]` to `bounds[i + 1]`."""

import numpy as np


def bounds_of(sizes: np.ndarray) -> np.ndarray:
    bounds = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=bounds[1:])
    return bounds


def ranges(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every position of the ranges [start, end), and the range that each is in: (range, position)."""
    sizes = ends.astype(np.int64) - starts
    owner = np.repeat(np.arange(len(sizes)), sizes)
    return owner, np.arange(len(owner)) + (starts - (np.cumsum(sizes) - sizes))[owner]


def matching(wanted: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of places at which `wanted` and the sorted `keys` are equal."""
    return ranges(keys.searchsorted(wanted), keys.searchsorted(wanted, "right"))


def _searched(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """`searchsorted`. Hashes are sought in order, which saves more than it takes to sort them."""
    if wanted.dtype != np.uint64 or wanted.ndim > 1:
        return keys.searchsorted(wanted)
    at, order = np.empty(len(wanted), np.int64), np.argsort(wanted)
    at[order] = keys.searchsorted(wanted[order])
    return at


def places(wanted: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Where each of `wanted` first stands in the sorted `keys`, or -1."""
    if not len(keys):
        return np.full(wanted.shape, -1)
    at = np.minimum(_searched(keys, wanted), len(keys) - 1)
    return np.where(keys[at] == wanted, at, -1)


def sums(values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Of each row of whole numbers."""
    return np.diff(bounds_of(values)[bounds])


def greatest(group: np.ndarray, values: np.ndarray, groups: int, least: float = 0) -> np.ndarray:
    """Each group's largest value, or `least`."""
    best = np.full(groups, least, np.float64)
    np.maximum.at(best, group, values.astype(np.float64, copy=False))
    return best


def falling_keys(group: np.ndarray, merit: np.ndarray) -> np.ndarray:
    """Numbers that sort by group and then by falling merit, several times faster than `lexsort`.

    Groups are numbered below 2**31, and merits are compared as float32.
    """
    bits = (-merit.astype(np.float32) + np.float32(0)).view(np.int32).astype(np.int64)
    return (group.astype(np.int64) << 32) + (bits ^ (bits >> 31 & 0x7FFFFFFF))


def ranks(group: np.ndarray, merit: np.ndarray) -> np.ndarray:
    """Each value's place in its group, from 0 for the greatest. Of equals, the earlier comes first."""
    ordered = group[order := np.argsort(falling_keys(group, merit), kind="stable")]
    rank = np.empty(len(order), np.int64)
    at = np.arange(len(order))
    rank[order] = at - np.maximum.accumulate(at * (np.diff(ordered, prepend=ordered[:1]) != 0))
    return rank


def distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of uint32 values: the sorted distinct ones, and each one's place among those."""
    # With its place in its lower half, a number sorts several times faster than by `argsort`.
    packed = (values.astype(np.uint64) << np.uint64(32)) + np.arange(len(values), dtype=np.uint64)
    packed.sort()
    ordered, is_new = (packed >> np.uint64(32)).astype(np.uint32), np.ones(len(values), bool)
    is_new[1:] = ordered[1:] != ordered[:-1]
    which = np.empty(len(values), np.int64)
    which[packed.view(np.int64) & 0xFFFFFFFF] = np.cumsum(is_new) - 1
    return ordered[is_new], which
