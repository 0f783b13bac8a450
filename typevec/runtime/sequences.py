"""Mentions and entities -> the token sequences that a model reads, and the tokens that it pools."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from typevec.model.folder import Spec
from typevec.records import Entity, Item, Mention
from typevec.runtime.tokens import TextTokenizer, Tokens

# What span models are trained with.
_NAME_TOKENS = 20
_DESCRIPTION_TOKENS = 72
_MARGINS = {"short": 10 / 126, "long": 24 / 126}  # of a window: the least context on each side
# What the paper's pair models are trained with.
_MENTION_WORDS = 10
_CONTEXT_WORDS = 100

_LONGEST_WORDS = 32  # mean characters a word or token, past which a text is not read further
LONG_TEXT = 100_000
_SENTENCE_END = re.compile(r"[.!?](?=\s)|\n")


@dataclass(frozen=True)
class Sequences:
    """Distinct token sequences, the distinct vectors to pool from them, and which item gets which."""

    tokens: np.ndarray  # int32 [all tokens]
    bounds: np.ndarray  # [sequences + 1]: where each starts in `tokens`
    second_segment: np.ndarray  # [sequences]: the position at which segment 1 starts
    pools: np.ndarray  # [vectors, 3]: sequence, first position, end position
    vector_of_item: np.ndarray  # [items]
    # More inputs, each of which gives [tokens, any] when indexed by some tokens
    by_token: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def concatenate(cls, parts: Sequence["Sequences"]) -> "Sequences":
        sizes = np.array([(len(p.tokens), len(p.second_segment), len(p.pools)) for p in parts])
        placed = list(zip(parts, sizes.cumsum(axis=0) - sizes, strict=True))
        return cls(
            np.concatenate([part.tokens for part in parts]),
            np.concatenate([[0], *(part.bounds[1:] + at[0] for part, at in placed)]),
            np.concatenate([part.second_segment for part in parts]),
            np.concatenate([part.pools + np.array([at[1], 0, 0]) for part, at in placed]),
            np.concatenate([part.vector_of_item + at[2] for part, at in placed]),
        )


@dataclass(frozen=True, slots=True)
class _Reading:
    """One item as the model reads it."""

    tokens: tuple[int, ...]
    second_segment: int
    first: int
    end: int


class Sequencer:
    """Lays items out as their model was trained to read them. No item affects another's layout."""

    def __init__(self, spec: Spec, tokenizer: TextTokenizer) -> None:
        self.spec = spec
        self.tokenizer = tokenizer
        template = tokenizer.template
        self._single_room = spec.max_tokens - len(template.opening) - len(template.closing)
        self._pair_room = self._single_room - len(template.middle)
        # A book's mentions fill many chunks, and it should be tokenised once.
        self._last_long_text: dict[str, Tokens] = {}

    def __call__(self, items: Sequence[Item]) -> Sequences:
        mentions = [item for item in items if isinstance(item, Mention)]
        entities = [item for item in items if isinstance(item, Entity)]
        lay_out = self._windows if self.spec.architecture == "span" else self._pairs
        of_mentions = iter(lay_out(mentions, self._locate(mentions)) if mentions else ())
        of_entities = iter(self._entities(entities) if entities else ())

        sequences: dict[tuple[tuple[int, ...], int], int] = {}
        pools: dict[tuple[int, int, int], int] = {}
        vector_of_item = []
        for item in items:
            reading = next(of_mentions if isinstance(item, Mention) else of_entities)
            row = sequences.setdefault((reading.tokens, reading.second_segment), len(sequences))
            vector_of_item.append(pools.setdefault((row, reading.first, reading.end), len(pools)))
        bounds = np.cumsum([0, *(len(tokens) for tokens, _ in sequences)])
        return Sequences(
            np.fromiter(chain.from_iterable(t for t, _ in sequences), np.int32, bounds[-1]),
            bounds,
            np.array([second for _, second in sequences], np.int64),
            np.array(list(pools), np.int64).reshape(-1, 3),
            np.array(vector_of_item, np.int64),
        )

    def _locate(self, mentions: Sequence[Mention]) -> list[Tokens]:
        """The tokens of each mention's whole text."""
        known = dict(self._last_long_text)
        texts = [text for text in dict.fromkeys(m.text for m in mentions) if text not in known]
        known.update(zip(texts, self.tokenizer.locate(texts), strict=True))
        last = mentions[-1].text
        self._last_long_text = {last: known[last]} if len(last) > LONG_TEXT else {}
        return [known[mention.text] for mention in mentions]

    @property
    def width(self) -> int:
        """Of a window, without its special tokens."""
        return self._single_room

    @property
    def stride(self) -> int:
        """The most tokens from one window's start to the next."""
        return self.width - 2 * round(self.width * _MARGINS[self.spec.overlap])

    def windows(self, first: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The start and end of the window for a mention from token `first` of `size` tokens."""
        stride, margin = self.stride, (self.width - self.stride) // 2
        if self.spec.overlap == "long":  # every window is full
            left = np.maximum(0, np.minimum((first - margin) // stride * stride, size - self.width))
            return left, np.minimum(left + self.width, size)
        inner = np.maximum(1, size - 2 * margin)  # as few windows as cover it, and of one length
        count = -(-inner // stride)
        number = np.clip(((first - margin + 1) * count - 1) // inner, 0, count - 1)
        right = (number + 1) * inner // count + 2 * margin
        return number * inner // count, np.minimum(right, size)

    def _windows(self, mentions: Sequence[Mention], texts: Sequence[Tokens]) -> list[_Reading]:
        spans = [text.touching(m.start, m.end) for m, text in zip(mentions, texts, strict=True)]
        sizes = np.array([len(text.ids) for text in texts])
        windows = np.c_[self.windows(np.array([first for first, _ in spans]), sizes)].tolist()
        width, readings = self.width, []
        for text, (first, end), (left, right) in zip(texts, spans, windows, strict=True):
            if first == end:  # made of characters that the tokeniser drops
                readings.append(self._single([self.tokenizer.unknown_id], 0, 1))
                continue
            if end > right:  # too long for its window
                right = (left := _centre(first, end, width, 0, len(text.ids))) + width
            window = text.ids[left:right]
            readings.append(self._single(window, first - left, min(end - left, width)))
        return readings

    def _pairs(self, mentions: Sequence[Mention], texts: Sequence[Tokens]) -> list[_Reading]:
        spans = [text.touching(m.start, m.end) for m, text in zip(mentions, texts, strict=True)]
        names = self._names(
            [
                m.text[text.starts[first] : text.ends[end - 1]] if first < end else ""
                for m, text, (first, end) in zip(mentions, texts, spans, strict=True)
            ]
        )
        titles = list(dict.fromkeys(m.document_title for m in mentions if m.document_title))
        title_ids = dict(zip(titles, self.tokenizer.ids(titles), strict=True))
        readings = []
        for mention, text, (first, end), name in zip(mentions, texts, spans, names, strict=True):
            room = self._pair_room - len(name)
            low, high = text.touching(*_context(mention))
            left = _centre(first, end, room, low, high)
            lead: list[int] = []
            if mention.document_title:
                lead = title_ids[mention.document_title][: room // 4]
                left = _centre(first, end, room - len(lead), low, high)
                # Only so much of the first sentence as the context does not hold already.
                sentence = min(_first_sentence(mention.text, text), left, room // 2 - len(lead))
                lead = lead + text.ids[:sentence]
                room -= len(lead)
                left = _centre(first, end, room, low, high)
            readings.append(self._pair(name, lead + text.ids[left : min(high, left + room)]))
        return readings

    def _entities(self, entities: Sequence[Entity]) -> list[_Reading]:
        is_span = self.spec.architecture == "span"
        limit = min(_DESCRIPTION_TOKENS, self._pair_room) if is_span else self._pair_room
        names = self._names([entity.name for entity in entities])
        descriptions = self.tokenizer.ids(
            [entity.description[: limit * _LONGEST_WORDS] for entity in entities]
        )
        readings = []
        for name, description in zip(names, descriptions, strict=True):
            if is_span and not description:
                readings.append(self._single(name, 0, len(name)))
            else:  # a pair model reads a bare name as it does a mention that has no other context
                room = min(limit, self._pair_room - len(name))
                readings.append(self._pair(name, (description or name)[:room]))
        return readings

    def _names(self, names: list[str]) -> list[list[int]]:
        limit = self._pair_room // 2
        if self.spec.architecture == "span":
            limit = min(limit, _NAME_TOKENS)
        else:
            names = [" ".join(name.split(None, _MENTION_WORDS)[:_MENTION_WORDS]) for name in names]
        return [ids[:limit] or [self.tokenizer.unknown_id] for ids in self.tokenizer.ids(names)]

    def _single(self, ids: list[int], first: int, end: int) -> _Reading:
        template = self.tokenizer.template
        tokens = (*template.opening, *ids, *template.closing)
        shift = len(template.opening)
        return _Reading(tokens, len(tokens), first + shift, end + shift)

    def _pair(self, name: list[int], context: list[int]) -> _Reading:
        template = self.tokenizer.template
        tokens = (*template.opening, *name, *template.middle, *context, *template.closing)
        name_end = len(template.opening) + len(name)
        first, end = {
            "cls": (0, 1),
            "mean": (0, len(tokens)),
            "span": (len(template.opening), name_end),
        }[self.spec.pooling]
        return _Reading(tokens, name_end + len(template.middle), first, end)


def _centre(first: int, end: int, width: int, low: int, high: int) -> int:
    """Where `width` tokens start that lie in [low, high) and have [first, end) in their middle."""
    return max(low, min(first - max(0, width - (end - first)) // 2, high - width))


def _context(mention: Mention) -> tuple[int, int]:
    """The characters of a mention and of `_CONTEXT_WORDS` words on each side."""
    text = mention.text
    if len(text) <= 2 * _CONTEXT_WORDS:
        return 0, len(text)
    reach = _CONTEXT_WORDS * _LONGEST_WORDS
    start, end = max(0, mention.start - reach), min(len(text), mention.end + reach)
    before = text[start : mention.start].rsplit(None, _CONTEXT_WORDS)
    after = text[mention.end : end].split(None, _CONTEXT_WORDS)
    if len(before) > _CONTEXT_WORDS:
        start += len(before[0])
    if len(after) > _CONTEXT_WORDS:
        end -= len(after[-1]) + 1
    return start, end


def _first_sentence(text: str, tokens: Tokens) -> int:
    """The number of tokens in a text's first sentence."""
    reach = _CONTEXT_WORDS * _LONGEST_WORDS
    stop = _SENTENCE_END.search(text, 0, reach)
    return tokens.touching(0, stop.end() if stop else reach)[1]
