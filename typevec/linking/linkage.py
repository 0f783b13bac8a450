"""Joins things into groups by the scores of some of their pairs."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

_UNRELATED = -3.0  # the log-odds of a pair that was not found, and the least of any
_EXPECTED = 4  # pairs for each member of the smaller group; a large group's are not all found

MayJoin = Callable[[list[int], list[int]], bool]


def average_linkage(
    size: int,
    first: np.ndarray,
    second: np.ndarray,
    scores: np.ndarray,
    least: float,
    may_join: MayJoin,
) -> np.ndarray:
    """Each thing's group. From the best pair down, two groups join if their pairs' mean is over `least`."""
    floor = min(_UNRELATED, least - 1)
    kept = scores > floor
    above = sparse.csr_matrix((scores[kept] - floor, (first[kept], second[kept])), (size, size))
    above = above.maximum(above.T).tocsr()
    pairs, group, members = sparse.triu(above).tocoo(), np.arange(size), dict[int, list[int]]()
    best = np.argsort(-pairs.data, kind="stable")[: np.sum(pairs.data > least - floor)]
    refused: set[tuple[int, ...]] = set()
    for one, other in zip(pairs.row[best].tolist(), pairs.col[best].tolist(), strict=True):
        if (one := int(group[one])) == (other := int(group[other])):
            continue
        few, many = sorted((members.get(own, [own]) for own in (one, other)), key=len)
        if (state := (few[0], len(few), many[0], len(many))) in refused:
            continue
        total = count = 0
        for own in few if len(many) > 1 else ():
            row = slice(*above.indptr[own : own + 2])
            across = above.data[row][group[above.indices[row]] == many[0]]
            total, count = total + across.sum(), count + len(across)
        mean = total / max(count, len(few) * min(len(many), _EXPECTED))
        if (len(many) == 1 or mean > least - floor) and may_join(few, many):
            members.pop(few[0], None)
            group[few] = many[0]
            many += few
            members[many[0]] = many
        else:
            refused.add(state)
    return group
