"""A plain text as columns of its words, and the runs of them that could be a name."""

import re
from array import array

import numpy as np
import pyarrow as pa

from typevec.names.characters import Characters, Class
from typevec.names.strings import numbered
from typevec.names.vocabulary import Vocabulary
from typevec.names.words import Kind, words_of
from typevec.support.arrays import bounds_of, ranges
from typevec.support.memo import Memo

LONGEST_NAME = 14  # words
# No name reaches across these: a new paragraph or clause, a wide gap, or a long word's full stop.
_BREAK = re.compile(r"\n\s*\n|\s{9,}|(?<!&amp)(?<!&#38);|[?\[\]\"“”]|(?<=[a-z]{4})[.:](?=\s)")


def _words_of_piece(piece: str) -> tuple[str, bytes]:
    if piece.isascii() and piece.isalpha():
        return piece.lower(), array("i", (0, len(piece))).tobytes()
    found = words_of(piece)
    spans = array("i", [at for word in found for at in word[1:]])
    return " ".join(word.text for word in found), spans.tobytes()


_WORDS = Memo(_words_of_piece)


def _words(characters: Characters) -> tuple[pa.Array, np.ndarray, np.ndarray, np.ndarray]:
    """The distinct words, and for each token its word, start and end."""
    is_space, content = np.append(True, characters.classes >= Class.SPACE), characters.content
    piece_starts = np.flatnonzero(is_space[:-1] & ~is_space[1:])
    pieces, piece = numbered(pa.array(content.split(), pa.string()))
    found = [*map(_WORDS.__getitem__, pieces.to_numpy(False))]
    words, word = numbered(pa.array(" ".join(own for own, _ in found).split(), pa.string()))
    spans = np.frombuffer(b"".join(own for _, own in found), "i4").reshape(-1, 2)
    bounds = bounds_of(np.array([len(own) // 8 for _, own in found], np.int64))
    owner, at = ranges(bounds[piece], bounds[piece + 1])
    return words, word[at], piece_starts[owner] + spans[at, 0], piece_starts[owner] + spans[at, 1]


class Text:
    """Token `i` is `vocabulary`'s `word[i]`, and stands from `starts[i]` to `ends[i]`."""

    def __init__(self, characters: Characters) -> None:
        self.content = characters.content
        words, self.word, self.starts, self.ends = _words(characters)
        self.vocabulary = own = Vocabulary(words)
        self.is_mark = (own.opens | own.closes | own.comma)[self.word]
        self.is_spelt = (
            (own.kinds & Kind.NUMBER == 0)[self.word] & ~self.is_mark & ~own.possessive[self.word]
        )

        self._is_glued = np.append(characters.is_glued(self.starts), False)
        self.is_in_code = self._is_glued[:-1] | self._is_glued[1:]

        is_prefix = (own.kinds & Kind.CONTRAST > 0)[self.word] & characters.among("-‐‑–", self.ends)
        self.is_negated = np.append(False, is_prefix)[:-1]  # by the word before, as in non-small

    def spans(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Runs of tokens with a key of each: (first, end, key)."""
        own, count = self.vocabulary, len(self.word)
        breaks = self.starts.searchsorted(
            [found.start() for found in _BREAK.finditer(self.content)]
        )
        breaks = np.sort(np.r_[breaks, np.flatnonzero((own.opens | own.closes)[self.word]), count])
        everyone = np.arange(count)
        limit = np.minimum(everyone + LONGEST_NAME, breaks[breaks.searchsorted(everyone, "right")])
        first, last = ranges(everyone, limit)
        is_whole = (
            ~self._is_glued[first]
            & ~self._is_glued[last + 1]
            & ~(self.is_mark | own.possessive[self.word])[first]
            & ~self.is_mark[last]
        )
        first, last = first[is_whole], last[is_whole]
        is_filler = (own.kinds & Kind.FILLER > 0)[self.word]
        letters, stems = (
            strings.of_runs(self.word[kept], (at := bounds_of(kept))[first], at[last + 1])
            for strings, kept in [
                (own.letters, ~self.is_mark),
                (own.stems, ~self.is_mark & ~is_filler),
            ]
        )
        loose = ~is_filler[first] & ~is_filler[last] & (stems != letters)
        return (
            np.r_[first, first[loose]],
            np.r_[last, last[loose]] + 1,
            np.r_[letters, stems[loose]],
        )
