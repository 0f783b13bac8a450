"""Rules that correct a mention's types after the model has run."""

import re
import tomllib
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from typevec.errors import InputError
from typevec.model.type_names import type_ids
from typevec.records import Item, Mention
from typevec.support.storage import StrPath
from typevec.vectors import TypeVectors, widen

MAX_RULES = 100_000
_TOKEN = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+|\S")


def _spaced(text: str) -> str:
    """Lower-case words and signs, each between spaces, so that a substring is whole words."""
    text = unicodedata.normalize("NFC", text).casefold().replace("’", "'")
    return f" {' '.join(_TOKEN.findall(text))} "


@dataclass(frozen=True)
class Rule:
    """Where the text holds all of `context`, and the mention is `mention`, `set` these types."""

    name: str
    set: Mapping[str, float]
    context: Sequence[str] = ()
    mention: str | None = None

    def __post_init__(self) -> None:
        phrases = [*self.context, *([] if self.mention is None else [self.mention])]
        if not phrases or not all(isinstance(p, str) and p.strip() for p in phrases):
            raise InputError(
                "it needs a `context` of phrases, a `mention`, or both, and none blank"
            )
        if not isinstance(self.set, Mapping) or not self.set:
            raise InputError("it needs `set`, such as set = { tennis = 1, football = 0 }")
        for name, value in self.set.items():
            if not isinstance(value, int | float) or not 0 <= value <= 1:
                hint = "; quote a name that holds a dot" if isinstance(value, Mapping) else ""
                raise InputError(f"{name!r} is set to {value!r}; it must lie in [0, 1]{hint}")


class Rules:
    """Rules in order: where two set one type, the later wins."""

    def __init__(self, rules: Sequence[Rule], source: str = "rules") -> None:
        self.rules, self._source = tuple(rules), source
        self._phrases = [[*map(_spaced, rule.context)] for rule in rules]
        # A rule is looked at only if its mention, or else its longest word, is there.
        self._by_mention: dict[str, list[int]] = defaultdict(list)
        self._by_word: dict[str, list[int]] = defaultdict(list)
        for at, (rule, phrases) in enumerate(zip(rules, self._phrases, strict=True)):
            if rule.mention is None:
                self._by_word[max("".join(phrases).split(), key=len)].append(at)
            else:
                self._by_mention[_spaced(rule.mention)].append(at)
        self._resolved: tuple[Sequence[str], list[dict[int, float]]] | None = None

    @classmethod
    def load(cls, path: StrPath) -> "Rules":
        try:
            return cls.parse(Path(path).read_text("utf-8-sig"), str(path))
        except UnicodeError:
            raise InputError(f"{path} is not UTF-8 text, which TOML must be") from None

    @classmethod
    def parse(cls, toml: str, source: str = "rules") -> "Rules":
        try:
            document = _lower_keys(tomllib.loads(toml))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"{source}: broken TOML: {error}") from None
        entries = document.pop("rule", [])
        if document or not isinstance(entries, list) or not all(type(e) is dict for e in entries):
            raise InputError(f"{source}: each rule starts with the line [[rule]]")
        if len(entries) > MAX_RULES:
            raise InputError(f"{source} has {len(entries):,} rules; the limit is {MAX_RULES:,}")
        rules = []
        for number, entry in enumerate(map(_lower_keys, entries), 1):
            try:
                if unknown := set(entry) - {"name", "context", "mention", "set"}:
                    raise InputError(f"{unknown.pop()!r} is not name, context, mention or set")
                context = entry.get("context", [])
                context = context if isinstance(context, list) else [context]
                name = str(entry.get("name", f"rule {number}"))
                rules.append(Rule(name, entry.get("set", {}), context, entry.get("mention")))
            except InputError as error:
                raise InputError(f"{source}, rule {number}: {error}") from None
        return cls(rules, source)

    def __len__(self) -> int:
        return len(self.rules)

    def __add__(self, later: "Rules") -> "Rules":
        return Rules([*self.rules, *later.rules], self._source)

    def settings(self, types: Sequence[str]) -> list[dict[int, float]]:
        """What each rule sets, by type id. An unknown type is an error."""
        if self._resolved is None or self._resolved[0] is not types:
            ids, settings = type_ids(tuple(types)), []
            for rule in self.rules:
                try:
                    settings.append({ids.require(n): float(value) for n, value in rule.set.items()})
                except InputError as error:
                    raise InputError(f"{self._source}, {rule.name}: {error}") from None
            self._resolved = types, settings
        return self._resolved[1]

    def fired(self, items: Sequence[Item]) -> list[list[int]]:
        """For each item, the positions of the rules that apply to it."""
        texts: dict[str, tuple[str, list[int]]] = {}
        fired = []
        for item in items:
            own: list[int] = []
            if isinstance(item, Mention):
                own = self._by_mention.get(_spaced(item.words), []) if self._by_mention else []
            if isinstance(item, Mention) and (own or self._by_word):
                if item.text not in texts:
                    text = _spaced(item.text)
                    words = self._by_word.keys() & text.split()
                    texts[item.text] = (
                        text,
                        self._met([r for w in words for r in self._by_word[w]], text),
                    )
                text, general = texts[item.text]
                own = sorted(general + self._met(own, text))
            fired.append(own)
        return fired

    def changes(self, items: Sequence[Item], types: Sequence[str]) -> dict[int, dict[int, float]]:
        """For each row that a rule applies to, the new probabilities by type id."""
        settings = self.settings(types)
        return {
            row: {type_id: value for at in fired for type_id, value in settings[at].items()}
            for row, fired in enumerate(self.fired(items))
            if fired
        }

    def apply(self, vectors: TypeVectors, items: Sequence[Item]) -> TypeVectors:
        """The items' vectors, corrected. Rows grow to hold types from outside the top k."""
        changes = self.changes(items, vectors.types)
        if not changes:
            return vectors
        k = vectors.type_ids.shape[1]
        width = k + max(map(len, changes.values()))
        ids, values = widen(vectors.type_ids, width), widen(vectors.probabilities, width)
        for row, change in changes.items():
            ids[row, k : k + len(change)] = list(change)
            values[row, k : k + len(change)] = list(change.values())
            values[row, :k][(ids[row, :k, None] == ids[row, k : k + len(change)]).any(axis=1)] = 0
        rows = list(changes)
        order = np.argsort(-values[rows], axis=1, kind="stable")
        ids[rows], values[rows] = (np.take_along_axis(a[rows], order, 1) for a in (ids, values))
        return replace(vectors, type_ids=ids, probabilities=values)

    def _met(self, rules: list[int], text: str) -> list[int]:
        return [at for at in rules if all(phrase in text for phrase in self._phrases[at])]


def _lower_keys(table: dict[str, Any]) -> dict[str, Any]:
    return {key.lower(): value for key, value in table.items()}
