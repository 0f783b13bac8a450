"""A text's telling words, as hashes. Indexes store them, so a change is a format change."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from typevec.names.columns import Vocabulary, numbered
from typevec.names.words import FUNCTION_WORDS, PIECE_FORMS
from typevec.support.arrays import bounds_of, places, ranges, sums

OF_NAME, OF_DESCRIPTION = 8, 24  # how many of each an entity keeps
RARE = np.uint32(1)  # the bit of a keyword that is no common English word


def keywords(texts: pa.Array) -> np.ndarray:
    """int64: the text's number times 2**32, plus the keyword. Each stands once, in the texts' order."""
    split = pc.utf8_split_whitespace(texts)
    pieces, piece = numbered(split.flatten())
    forms = pa.array([*map(PIECE_FORMS.__getitem__, pieces.to_numpy(False))], pa.string())
    parts = pc.ascii_split_whitespace(pc.replace_substring(forms, "-", " "))
    words, word = numbered(parts.flatten())
    vocabulary = Vocabulary(words)
    is_rare = vocabulary.ranks < 0
    tells = (is_rare | (vocabulary.ranks >= FUNCTION_WORDS)) & (vocabulary.lengths > 1)
    hashes = (vocabulary.features & ~RARE | is_rare).astype(np.int64)
    is_kept = (tells & ~vocabulary.possessive)[word]
    bounds = bounds_of(sums(is_kept, bounds_of(parts.value_lengths().to_numpy())))
    at, part = ranges(bounds[piece], bounds[piece + 1])
    found = (pc.list_parent_indices(split).to_numpy()[at] << 32) + hashes[word[is_kept]][part]
    return pc.unique(pa.array(found)).to_numpy()


def entity_keywords(names: pa.Array, descriptions: pa.Array) -> np.ndarray:
    """The first of each name, and then of its description: uint32 [entities, both], 0 for none."""
    table = np.zeros((len(names), OF_NAME + OF_DESCRIPTION), np.uint32)
    own = keywords(names)
    more = keywords(pc.utf8_slice_codeunits(descriptions, 0, 20 * OF_DESCRIPTION))
    more = more[places(more, np.sort(own)) < 0]
    for found, columns in ((own, table[:, :OF_NAME]), (more, table[:, OF_NAME:])):
        entity = found >> 32
        place = np.arange(len(found)) - entity.searchsorted(entity)
        kept = place < columns.shape[1]
        columns[entity[kept], place[kept]] = found[kept].astype(np.uint32)
    return table
