"""A text's telling words, as hashes. Indexes store them, so a change is a format change."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from typevec.names.columns import Vocabulary, numbered
from typevec.names.words import FUNCTION_WORDS, form_of
from typevec.support.arrays import bounds_of, ranges

OF_NAME, OF_DESCRIPTION = 8, 24  # how many of each an entity keeps
RARE = np.uint32(1)  # the bit of a keyword that is no common English word


def keywords(texts: Sequence[str]) -> np.ndarray:
    """int64: the text's number times 2**32, plus the keyword. Each stands once, in the texts' order."""
    split = pc.split_pattern(
        pa.array([form_of(t).replace("-", " ") for t in texts], pa.string()), " "
    )
    words, word = numbered(split.flatten())
    vocabulary, bounds = Vocabulary(words), bounds_of(split.value_lengths().to_numpy())
    is_rare = vocabulary.ranks < 0
    tells = (is_rare | (vocabulary.ranks >= FUNCTION_WORDS)) & (vocabulary.lengths > 1)
    hashes = (vocabulary.features & ~RARE | is_rare).astype(np.int64)
    found = ((ranges(bounds[:-1], bounds[1:])[0] << 32) + hashes[word])[
        (tells & ~vocabulary.possessive)[word]
    ]
    return pc.unique(pa.array(found)).to_numpy()


def entity_keywords(names: Sequence[str], descriptions: Sequence[str]) -> np.ndarray:
    """The first of each name, and then of its description: uint32 [entities, both], 0 for none."""
    table = np.zeros((len(names), OF_NAME + OF_DESCRIPTION), np.uint32)
    own = keywords(names)
    more = keywords([description[: 20 * OF_DESCRIPTION] for description in descriptions])
    more = more[~np.isin(more, own) & np.array([*map(bool, descriptions)], bool)[more >> 32]]
    for found, columns in ((own, table[:, :OF_NAME]), (more, table[:, OF_NAME:])):
        entity = found >> 32
        place = np.arange(len(found)) - entity.searchsorted(entity)
        kept = place < columns.shape[1]
        columns[entity[kept], place[kept]] = found[kept].astype(np.uint32)
    return table
