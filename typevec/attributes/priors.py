"""What attributes say with no column to match: `popularity`, and values that a text may name.

Indexes store these, so a change is a format change.
"""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from typevec.attributes.values import as_counts, split_cells
from typevec.names.strings import short_hashes
from typevec.names.words import form_of
from typevec.records import KNOWN_ATTRIBUTES, Mention
from typevec.support.memo import Memo

KEYS_AN_ENTITY = 8
_MOST_WORDS, _LONGEST_VALUE, _LONGEST_CODE = 3, 40, 3
_CLASSES = ("types", "categories")  # they say what a thing is, and the model judges that
_REACH = 80  # characters on each side
_WORD = re.compile(r"[^\W_]+(?:\.[^\W_](?![^\W_]))*")
# No codes or addresses, or a server's callers could test guesses at those that it does not show.
_WORDS_OR_A_YEAR = r"^\pL[^\d@]+$|^(1[5-9]|20)\d\d$"
_QUALIFIER = re.compile(r"[,(]")

INSIDE, BESIDE, NEAR = range(3)


def prominence(attributes: pa.MapArray) -> np.ndarray:
    """1 + log(1 + popularity), and 0 where that is no number from 0 up."""
    cells = pc.map_lookup(attributes, "popularity", "first").to_pylist()
    numbers = as_counts([cell or "" for cell in cells])
    return np.where(numbers >= 0, 1 + np.log1p(np.abs(numbers)), 0).astype(np.float32)


def _key(words: str) -> str:
    """A short code keeps its case, so that `IN` and `OR` are no English words."""
    plain = words.replace(".", "")
    return plain if len(plain) <= _LONGEST_CODE else form_of(words).replace(" ", "")


_KEYS = Memo(_key)


def attribute_keys(attributes: pa.MapArray) -> np.ndarray:
    """Hashes of each entity's first short values: uint32 [entities, KEYS_AN_ENTITY], 0 for none."""
    entity = np.repeat(np.arange(len(attributes)), np.diff(attributes.offsets.to_numpy()))
    is_known = pc.is_in(attributes.keys, pa.array([*KNOWN_ATTRIBUTES, *_CLASSES]))
    cell, value, texts = split_cells(pc.if_else(is_known, "", attributes.items))
    is_short = pc.less_equal(pc.utf8_length(texts), _LONGEST_VALUE)
    tells = pc.and_(is_short, pc.match_substring_regex(texts, _WORDS_OR_A_YEAR))
    words = pc.if_else(tells, texts, "").to_pylist()
    keys = short_hashes(pa.array([*map(_key, words)], pa.string()))[value]
    # Each attribute's first value comes before any second one.
    order = np.lexsort((np.arange(len(cell)) - cell.searchsorted(cell), entity[cell]))
    order = order[keys[order] > 0]
    entity, keys = entity[cell[order]], keys[order]
    place = np.arange(len(entity)) - entity.searchsorted(entity)
    table, kept = np.zeros((len(attributes), KEYS_AN_ENTITY), np.uint32), place < KEYS_AN_ENTITY
    table[entity[kept], place[kept]] = keys[kept]
    return table


PRIORS = {"prominence": prominence, "attribute_keys": attribute_keys}  # an index's columns


def keys_near(mentions: Sequence[Mention], which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The phrases around some mentions, as sorted (mention << 32) + key, and where each stands.

    INSIDE is after a comma or bracket in the mention itself, and BESIDE within two words of it.
    """
    owners, phrases, distances = [], [], []
    for at in which.tolist():
        text, start, end = mentions[at].text, mentions[at].start, mentions[at].end
        sides = (
            _WORD.findall("".join(_QUALIFIER.split(text[start:end], 1)[1:])[:_REACH]),
            _WORD.findall(text, max(0, start - _REACH), start),
            _WORD.findall(text, end, end + _REACH),
        )
        for side, words in enumerate(sides):
            for first in range(len(words)):
                for last in range(first + 1, min(len(words), first + _MOST_WORDS) + 1):
                    between = len(words) - last if side == 1 else first
                    owners.append(at)
                    phrases.append(_KEYS[" ".join(words[first:last])])
                    distances.append(INSIDE if side == 0 else BESIDE if between < 2 else NEAR)
    keys = (np.array(owners, np.int64) << 32) + short_hashes(pa.array(phrases, pa.string()))
    order = np.lexsort((distances, keys))
    return keys[order], np.array(distances, np.int64)[order]
