"""Which vectors are computed together, and the arrays that a graph is fed. No device code."""

from dataclasses import dataclass

import numpy as np

from typevec.runtime.sequences import Sequences


@dataclass(frozen=True)
class BatchPolicy:
    """The most tokens (padding included) and vectors in a batch.

    `few_shapes` rounds shapes up, for kernels that are planned anew for each one.
    """

    tokens: int
    vectors: int
    max_length: int
    few_shapes: bool = False

    def length(self, longest: int) -> int:
        if not self.few_shapes:
            return longest
        step = 1 << max(0, longest.bit_length() - 5)  # pads by 3% on average
        return min(-(-longest // step) * step, self.max_length)

    def rows(self, count: int, length: int) -> int:
        if not self.few_shapes:
            return count
        return max(count, min(1 << (count - 1).bit_length(), self.tokens // length))


def plan(sequences: Sequences, policy: BatchPolicy) -> list[np.ndarray]:
    """The vectors of each batch, longest sequences first, with those of one sequence adjacent."""
    sequence = sequences.pools[:, 0]
    lengths = np.diff(sequences.bounds)[sequence]
    order = np.lexsort((sequence, -lengths))
    rank = np.cumsum(np.diff(sequence[order], prepend=-1) != 0)
    batches, at = [], 0
    while at < len(order):
        rows = max(1, policy.tokens // policy.length(int(lengths[order[at]])))
        end = min(int(np.searchsorted(rank, rank[at] + rows)), at + policy.vectors)
        batches.append(order[at:end])
        at = end
    return batches


def feed(sequences: Sequences, vectors: np.ndarray, policy: BatchPolicy) -> dict[str, np.ndarray]:
    """The inputs of a graph for one batch. `docs/models.md` describes them."""
    sequence, first, end = sequences.pools[vectors].T
    used, row = np.unique(sequence, return_inverse=True)
    starts = sequences.bounds[used]
    sizes = sequences.bounds[used + 1] - starts
    length = policy.length(int(sizes.max()))
    shape = (policy.rows(len(used), length), length)

    position = np.arange(length)
    real = position < sizes[:, None]
    input_ids, segment_ids = np.zeros(shape, np.int32), np.zeros(shape, np.int32)
    input_ids[: len(used)][real] = sequences.tokens[(starts[:, None] + position)[real]]
    segment_ids[: len(used)] = real & (position >= sequences.second_segment[used, None])
    lengths = np.ones(shape[0], np.int32)
    lengths[: len(used)] = sizes

    spans = np.stack([first, end], axis=1) + row[:, None] * length
    edges = input_ids.size + 1
    depth = np.bincount(spans[:, 0], minlength=edges) - np.bincount(spans[:, 1], minlength=edges)
    pooled = np.flatnonzero(np.cumsum(depth))
    return {
        "input_ids": input_ids,
        "segment_ids": segment_ids,
        "lengths": lengths,
        "pooled_tokens": pooled,
        "spans": np.searchsorted(pooled, spans).astype(np.int32),
    }
