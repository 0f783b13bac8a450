"""Which vectors are computed together, and the arrays that a graph is fed. No device code."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from typevec.runtime.sequences import Sequences

Feed = dict[str, np.ndarray]


@dataclass(frozen=True)
class BatchPolicy:
    """The most tokens (padding included), vectors and rows in a batch.

    `shapes` are `exact`; or `few`, for kernels that are planned anew for each one; or `buckets`,
    in which every size is a power of two, for CUDA graphs.
    """

    tokens: int
    vectors: int
    max_length: int
    shapes: Literal["exact", "few", "buckets"] = "exact"
    rows: int | None = None

    def length(self, longest: int) -> int:
        if self.shapes == "exact":
            return longest
        if self.shapes == "buckets":
            return min(_power_of_two(max(longest, 32)), self.max_length)
        step = 1 << max(0, longest.bit_length() - 5)  # pads by 3% on average
        return min(-(-longest // step) * step, self.max_length)

    def shape(self, rows: int, longest: int) -> tuple[int, int]:
        length = self.length(longest)
        if self.shapes == "exact":
            return rows, length
        return max(rows, min(_power_of_two(rows), self.tokens // length)), length


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def plan(sequences: Sequences, policy: BatchPolicy) -> list[np.ndarray]:
    """The vectors of each batch, longest sequences first, with those of one sequence adjacent."""
    if len(sequences.pools) == 1:
        return [np.zeros(1, np.int64)]
    sequence = sequences.pools[:, 0]
    lengths = np.diff(sequences.bounds)[sequence]
    order = np.lexsort((sequence, -lengths))
    rank = np.cumsum(np.diff(sequence[order], prepend=-1) != 0)
    batches, at = [], 0
    while at < len(order):
        rows = max(1, policy.tokens // policy.length(int(lengths[order[at]])))
        rows = min(rows, policy.rows or rows)
        end = min(int(np.searchsorted(rank, rank[at] + rows)), at + policy.vectors)
        batches.append(order[at:end])
        at = end
    return batches


def feed(
    sequences: Sequences, vectors: np.ndarray, policy: BatchPolicy, inputs: Collection[str] = ()
) -> Feed:
    """One batch, with what more a graph of these `inputs` needs. `docs/models.md` has them all."""
    pools = sequences.pools[vectors]
    used, row = pools[:, 0], np.zeros(1, np.int64)
    if len(pools) > 1:
        used, row = np.unique(used, return_inverse=True)
    starts = sequences.bounds[used]
    sizes = sequences.bounds[used + 1] - starts
    shape = policy.shape(len(used), int(sizes.max()))

    position = np.arange(shape[1])
    real = position < sizes[:, None]
    input_ids, segment_ids = np.zeros(shape, np.int32), np.zeros(shape, np.int32)
    input_ids[: len(used)][real] = sequences.tokens[tokens := (starts[:, None] + position)[real]]
    segment_ids[: len(used)] = real & (position >= sequences.second_segment[used, None])
    lengths = np.ones(shape[0], np.int32)
    lengths[: len(used)] = sizes

    spans = pools[:, 1:] + row[:, None] * shape[1]
    edges = input_ids.size + 1
    depth = np.bincount(spans[:, 0], minlength=edges) - np.bincount(spans[:, 1], minlength=edges)
    pooled = depth.cumsum().nonzero()[0]
    arrays = {
        "input_ids": input_ids,
        "segment_ids": segment_ids,
        "lengths": lengths,
        "pooled_tokens": pooled,
        "spans": pooled.searchsorted(spans).astype(np.int32),
    }
    for name, values in sequences.by_token.items():
        padded = np.full(input_ids.size, tokens[0])  # padding is never read, but must be finite
        padded[np.flatnonzero(real)] = tokens
        arrays[name] = values[padded]
    if policy.shapes == "buckets":
        arrays |= _buckets(arrays)
    if "queries" in inputs:
        arrays |= _queries(arrays)
    if "real_tokens" in inputs:
        arrays |= _packing(arrays)
        del arrays["lengths"]
    return arrays


def _buckets(feed: Feed) -> Feed:
    rows, pooled, spans = len(feed["lengths"]), feed["pooled_tokens"], feed["spans"]
    more_spans = np.empty((_power_of_two(max(len(spans), rows)), 2), np.int32)
    more_spans[: len(spans)], more_spans[len(spans) :] = spans, (0, 1)
    more_pooled = np.zeros(_power_of_two(max(len(pooled), 8 * len(more_spans))), np.int64)
    more_pooled[: len(pooled)] = pooled
    return {"pooled_tokens": more_pooled, "spans": more_spans}


def _queries(feed: Feed) -> Feed:
    """The pooled tokens laid out by row, and each one's place in that layout."""
    (rows, length), pooled = feed["input_ids"].shape, feed["pooled_tokens"]
    row, number = pooled // length, np.arange(len(pooled))
    column = number - row.searchsorted(row)
    # A product of one row has a kernel of its own, which rounds differently.
    queries = np.zeros((rows, max(2, int(column.max()) + 1)), np.int64)
    queries[row, column] = number
    return {"queries": queries, "answers": row * queries.shape[1] + column}


def _packing(feed: Feed) -> Feed:
    lengths, shape = feed["lengths"], feed["input_ids"].shape
    is_real = (np.arange(shape[1]) < lengths[:, None]).ravel()
    real = is_real.nonzero()[0]
    return {
        "real_tokens": real,
        "token_offset": np.r_[real, (~is_real).nonzero()[0]].astype(np.int32).reshape(shape),
        "token_bounds": np.r_[0, lengths.cumsum()].astype(np.int32),
        "pooled_tokens": real.searchsorted(feed["pooled_tokens"]),
    }


def blank(like: Mapping[str, np.ndarray]) -> Feed:
    """A padded batch of the same shapes, in which each row is one token."""
    arrays = {name: np.zeros_like(array) for name, array in like.items()}
    arrays["lengths"][:] = arrays["spans"][:, 1] = 1
    return arrays


def profile(policy: BatchPolicy) -> dict[str, dict[str, tuple[int, ...]]]:
    """The least, a usual and the largest shape of each input of a padded batch."""

    def shapes(rows: int, length: int, pooled: int, vectors: int) -> dict[str, tuple[int, ...]]:
        tokens = dict.fromkeys(("input_ids", "segment_ids"), (rows, length))
        return {**tokens, "lengths": (rows,), "pooled_tokens": (pooled,), "spans": (vectors, 2)}

    rows, length = policy.rows or policy.tokens, min(64, policy.max_length)
    usual = min(rows, policy.tokens // length)
    return {
        "min": shapes(1, 1, 1, 1),
        "opt": shapes(usual, length, 2 * usual, usual),
        "max": shapes(rows, policy.max_length, policy.tokens, policy.vectors),
    }
