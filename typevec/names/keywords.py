"""A text's telling words, as hashes. Indexes store them, so a change is a format change."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from typevec.names.strings import numbered
from typevec.names.vocabulary import Vocabulary, is_plain, piece_forms
from typevec.names.words import FUNCTION_WORDS
from typevec.support.arrays import bounds_of, places, ranges

OF_NAME, OF_DESCRIPTION = 8, 24  # how many of each an entity keeps
RARE = np.uint32(1)  # the bit of a keyword that is no common English word


def keywords(texts: pa.Array) -> np.ndarray:
    """int64: the text's number times 2**32, plus the keyword. They are in the texts' order."""
    split = pc.utf8_split_whitespace(texts)
    pieces, piece = numbered(split.flatten())
    # Without the signs around them and their hyphens, nearly all are plain words.
    parts = pc.split_pattern(pieces, "-")
    bare = pc.ascii_trim(parts.flatten(), '()",.:;!?')
    forms = piece_forms(pc.if_else(is_plain(bare), bare, parts.flatten()))
    of_parts = pc.ascii_split_whitespace(pc.replace_substring(forms, "-", " "))
    words, word = numbered(of_parts.flatten())
    vocabulary = Vocabulary(words)
    is_rare = vocabulary.ranks < 0
    tells = (is_rare | (vocabulary.ranks >= FUNCTION_WORDS)) & (vocabulary.lengths > 1)
    hashes = (vocabulary.features & ~RARE | is_rare).astype(np.int64)
    is_kept = (tells & ~vocabulary.possessive)[word]
    bounds = bounds_of(is_kept)[of_parts.offsets.to_numpy()[parts.offsets.to_numpy()]]
    at, part = ranges(bounds[piece], bounds[piece + 1])
    return (pc.list_parent_indices(split).to_numpy()[at] << 32) + hashes[word[is_kept]][part]


def entity_keywords(names: pa.Array, descriptions: pa.Array) -> np.ndarray:
    """The first of each name, and then of its description: uint32 [entities, both], 0 for none."""
    table = np.zeros((len(names), OF_NAME + OF_DESCRIPTION), np.uint32)
    starts = pc.utf8_slice_codeunits(descriptions, 0, 20 * OF_DESCRIPTION)
    own, more = (pc.unique(pa.array(keywords(texts))).to_numpy() for texts in (names, starts))
    more = more[places(more, np.sort(own)) < 0]
    for found, columns in ((own, table[:, :OF_NAME]), (more, table[:, OF_NAME:])):
        entity = found >> 32
        place = np.arange(len(found)) - entity.searchsorted(entity)
        kept = place < columns.shape[1]
        columns[entity[kept], place[kept]] = found[kept].astype(np.uint32)
    return table
