"""Texts -> token ids and the characters that each token covers."""

import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, islice, pairwise
from typing import Any

import numpy as np
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

from typevec.errors import InputError
from typevec.records import refuse_surrogates

# The library needs some hundred bytes a character, so a long text goes to it in pieces.
_PIECE_CHARACTERS = 2048
_PIECES_PER_CALL = 1024
_WORD_GAP = re.compile(r"(?<=\S) (?=\S)")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
_NOT_A_LETTER = re.compile(r"[\W_]+")
# Pictographs, dingbats, skin tones, flags, keycaps, variation selectors and the trade marks.
_EMOJI = (
    r"[\x{1F000}-\x{1FAFF}\x{2190}-\x{21FF}\x{2300}-\x{23FF}\x{2460}-\x{27BF}\x{2900}-\x{297F}"
    r"\x{2B00}-\x{2BFF}\x{3297}\x{3299}\x{FE0E}\x{FE0F}\x{20E3}\x{2122}\x{2139}\x{A9}\x{AE}]+"
)


@dataclass(frozen=True, slots=True)
class Tokens:
    """One text's tokens. Token `i` covers `text[starts[i]:ends[i]]`."""

    ids: list[int]
    starts: Sequence[int]
    ends: Sequence[int]

    def touching(self, start: int, end: int) -> tuple[int, int]:
        """The range of the tokens that share a character with `text[start:end]`."""
        first = bisect_right(self.ends, start)
        return first, bisect_left(self.starts, end, first)


@dataclass(frozen=True)
class Template:
    """The special tokens of `opening A closing` and of `opening A middle B closing`."""

    opening: list[int]
    middle: list[int]
    closing: list[int]


class TextTokenizer:
    """A model's tokeniser, set to treat all of a user's text as plain text."""

    def __init__(self, definition: str) -> None:
        self.definition = definition
        self._simple = plain = _load(definition)
        self.template = _template(plain)
        unknown = getattr(plain.model, "unk_token", None) or "<unk>"
        self.unknown_id: int = plain.token_to_id(unknown) or self.template.closing[-1]
        self._normalizer = None
        # BERT's normaliser takes a third of the time, and all it does to simple text is to lower it.
        if (
            isinstance(plain.model, models.WordPiece)
            and isinstance(plain.normalizer, normalizers.BertNormalizer)
            and isinstance(plain.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
            and all(token.special for token in plain.get_added_tokens_decoder().values())
        ):
            self._normalizer, plain.normalizer = plain.normalizer, None

    def ids(self, texts: Sequence[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self._encode(texts, offsets=False)]

    def pieces(self, names: Sequence[str]) -> np.ndarray:
        """Tokens a letter or digit. It is infinite where most are unknown, and all names look alike."""
        letters = {name: _NOT_A_LETTER.sub(" ", name) for name in {*names}}
        found = {
            name: len(ids) / len(own) if 2 * ids.count(self.unknown_id) < len(ids) else np.inf
            for (name, own), ids in zip(letters.items(), self.ids([*letters.values()]), strict=True)
        }
        return np.array([*map(found.get, names)], float)

    def locate(self, texts: Sequence[str]) -> list[Tokens]:
        cuts = [_cuts(text) for text in texts]
        pieces = [
            text[start:end]
            for text, at in zip(texts, cuts, strict=True)
            for start, end in pairwise(at)
        ]
        encodings = self._encode(pieces, offsets=True)
        return [_join(at, islice(encodings, len(at) - 1)) for at in cuts]

    def _encode(self, texts: Sequence[str], offsets: bool) -> Iterator[Any]:
        for at in range(0, len(texts), _PIECES_PER_CALL):
            group = texts[at : at + _PIECES_PER_CALL]
            kinds = [text.isascii() and not _CONTROL.search(text) for text in group]
            encodings = {
                simple: self._call(
                    list(compress(group, map(simple.__eq__, kinds))), simple, offsets
                )
                for simple in set(kinds)
            }
            yield from (next(encodings[simple]) for simple in kinds)

    def _call(self, texts: list[str], simple: bool, offsets: bool) -> Iterator[Any]:
        """`simple` texts are ASCII, with no control character but tabs and line ends."""
        if not simple:
            for text in texts:
                refuse_surrogates(text)
        elif self._normalizer and self._normalizer.lowercase:
            texts = [text.lower() for text in texts]
        tokenizer = self._simple if simple else self._general
        if len(texts) == 1:  # waking the library's threads would take longer
            return iter([tokenizer.encode(texts[0], add_special_tokens=False)])
        encode = tokenizer.encode_batch if offsets else tokenizer.encode_batch_fast
        return iter(encode(texts, add_special_tokens=False))

    @cached_property
    def _general(self) -> Tokenizer:
        """WordPiece reads a whole word as unknown if one character is, so emoji are set apart."""
        if not isinstance(self._simple.model, models.WordPiece):
            return self._simple
        # With the same vocabulary, which would take as long to read again.
        tokenizer = (
            _load(self.definition) if self._normalizer is None else Tokenizer(self._simple.model)
        )
        tokenizer.normalizer = self._normalizer or tokenizer.normalizer
        steps = [pre_tokenizers.Split(Regex(_EMOJI), "isolated"), self._simple.pre_tokenizer]
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([s for s in steps if s is not None])
        return tokenizer


def _load(definition: str) -> Tokenizer:
    tokenizer = Tokenizer.from_str(definition)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True
    return tokenizer


def _template(tokenizer: Tokenizer) -> Template:
    encoding = tokenizer.encode("a", "a")
    ids = encoding.ids
    first = [i for i, sequence in enumerate(encoding.sequence_ids) if sequence == 0]
    second = [i for i, sequence in enumerate(encoding.sequence_ids) if sequence == 1]
    if not (first and second and first[0] > 0 and second[-1] + 1 < len(ids)):
        raise InputError("the tokeniser puts no special tokens, such as [CLS], around a text")
    return Template(ids[: first[0]], ids[first[-1] + 1 : second[0]], ids[second[-1] + 1 :])


def _cuts(text: str) -> list[int]:
    """Where a text's pieces start, and its end. No token crosses a lone space between words."""
    cuts = [0]
    while gap := _WORD_GAP.search(text, cuts[-1] + _PIECE_CHARACTERS):
        cuts.append(gap.start())
    return [*cuts, len(text)]


def _join(cuts: list[int], encodings: Iterable[Any]) -> Tokens:
    if len(cuts) == 2:
        (encoding,) = encodings
        offsets = encoding.offsets
        return Tokens(encoding.ids, *(zip(*offsets, strict=True) if offsets else ((), ())))
    ids: list[int] = []
    starts, ends = array("i"), array("i")
    for shift, encoding in zip(cuts, encodings, strict=False):
        offsets = encoding.offsets
        ids += encoding.ids
        starts.extend([shift + start for start, _ in offsets])
        ends.extend([shift + end for _, end in offsets])
    return Tokens(ids, starts, ends)
