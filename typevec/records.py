"""What goes in: mentions, entities and candidates. Each checks itself when it is made."""

import datetime
import math
import operator
import re
import unicodedata
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import lru_cache
from itertools import repeat
from numbers import Real
from typing import Any

import xxhash

from typevec.errors import InputError

MAX_TEXT_CHARACTERS = 20_000_000
MAX_NAME_CHARACTERS = 10_000
MAX_MENTIONS_PER_ROW = 1_000_000
MAX_CANDIDATES = 10_000
MAX_ATTRIBUTES = 10_000
SURE = 0.8  # an answer with less confidence is doubtful
KNOWN_ATTRIBUTES = ("popularity", "url", "same_as", "parents")
LARGEST_EXACT_FLOAT = 2**53


class ErrorCell(str):
    """A spreadsheet's error, such as `#N/A`. As a field it is empty."""


def is_blank(text: str) -> bool:
    """Whether a text shows nothing: only spaces, control characters and loose accents."""
    if text[:1].isalnum():
        return False
    return all(unicodedata.category(c) in ("Zs", "Zl", "Zp", "Cc", "Cf", "Mn") for c in text)


def check_text(label: str, text: object, limit: int) -> None:
    if not isinstance(text, str):
        raise InputError(f"{label} must be text, not {type(text).__name__}")
    if len(text) > limit:
        raise InputError(f"{label} has {len(text):,} characters; the limit is {limit:,}")


def refuse_surrogates(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        near = text[max(0, error.start - 20) : error.end + 20]
        raise InputError(f"{near!r} holds half of a surrogate pair, which is not text") from None


def check_weight(label: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise InputError(f"{label} is {value!r}; it must be a number from 0 up")


@dataclass(frozen=True, slots=True, init=False)
class Entity:
    """A thing to link to.

    `id` defaults to the name. `aliases` is a list of other names, or a map from each to the number
    of times that it was seen to mean this entity; it is kept as a map, with 0 for no count.
    `attributes` are kept as text, with `|` between a list's values. So are `popularity`, `url`,
    `same_as` and `parents`, under those names.
    """

    name: str
    description: str
    id: str
    aliases: Mapping[str, float] = field(hash=False)
    attributes: Mapping[str, str] = field(hash=False)

    def __init__(
        self,
        name: str,
        description: str = "",
        *,
        id: str | None = None,
        aliases: Iterable[str] | Mapping[str, float] = (),
        attributes: Mapping[str, Any] | None = None,
        popularity: float | None = None,
        url: str | None = None,
        same_as: Sequence[str] | str | None = None,
        parents: Sequence[str] | str | None = None,
    ) -> None:
        check_text("name", name, MAX_NAME_CHARACTERS)
        check_text("description", description, MAX_TEXT_CHARACTERS)
        if is_blank(name):
            raise InputError("name is empty")
        if isinstance(aliases, str):
            raise InputError(f"aliases must be a list or a map, such as [{aliases!r}]")
        counts = {} if type(aliases) in (list, tuple) and not aliases else _counts(aliases)
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "description", description)
        object.__setattr__(self, "id", name if id is None else str(id))
        object.__setattr__(self, "aliases", counts)
        kept = {} if attributes is None else as_attributes(attributes)
        if popularity is not None:
            check_weight("popularity", popularity)
        if popularity is not None or url or same_as or parents:
            known = zip(KNOWN_ATTRIBUTES, (popularity, url, same_as, parents), strict=True)
            kept |= as_attributes(dict(known))
        object.__setattr__(self, "attributes", kept)

    def merged(self, newer: "Entity") -> "Entity":
        """With the other's aliases and attributes too. Its name becomes an alias."""
        aliases = {newer.name: 0.0} if newer.name != self.name else {}
        aliases |= self.aliases
        for alias, count in newer.aliases.items():
            aliases[alias] = aliases.get(alias, 0) + count
        attributes, spelt = (
            dict(self.attributes),
            {spelling(name): name for name in self.attributes},
        )
        for name, value in newer.attributes.items():
            name = spelt.get(spelling(name), name)
            earlier = "" if name in ("popularity", "url") else attributes.get(name, "")
            attributes[name] = "|".join(dict.fromkeys(values_of(earlier) + values_of(value)))
        description = self.description or newer.description
        return Entity(self.name, description, id=self.id, aliases=aliases, attributes=attributes)


def _counts(aliases: Iterable[str] | Mapping[str, float]) -> dict[str, float]:
    counts = {}
    for alias, count in (
        aliases.items() if isinstance(aliases, Mapping) else zip(aliases, repeat(0))
    ):
        check_text("an alias", alias, MAX_NAME_CHARACTERS)
        if type(count) not in (int, float) or not 0 <= count < LARGEST_EXACT_FLOAT:
            check_weight(f"the count of alias {alias!r}", count)
        if not is_blank(alias):
            counts[alias] = float(count)
    return counts


@lru_cache(4096, typed=True)
def spelling(column: object) -> str:
    """`" Document Title"` and `"document-title"` are both `document_title`."""
    return re.sub(r"[\s_-]+", "_", str(column).strip().casefold())


def as_attributes(cells: Mapping[Any, Any]) -> dict[str, str]:
    """The cells that are not empty, as text."""
    if not isinstance(cells, Mapping):
        raise InputError(f"attributes must be a map, not {type(cells).__name__}")
    if len(cells) > MAX_ATTRIBUTES:
        raise InputError(f"there are {len(cells):,} attributes; the limit is {MAX_ATTRIBUTES:,}")
    found = {}
    for name, cell in cells.items():
        if text := cell_text(cell):
            check_text(f"{name!r:.40}", text, MAX_TEXT_CHARACTERS)
            found[known if (known := spelling(name)) in KNOWN_ATTRIBUTES else str(name)] = text
    return found


def cell_text(cell: Any) -> str:
    """Any value as it would read in a spreadsheet, and nothing for an empty one."""
    if isinstance(cell, str):
        return "" if isinstance(cell, ErrorCell) else cell.strip()
    if hasattr(cell, "tolist"):  # of NumPy
        cell = cell.tolist()
    if isinstance(cell, list | tuple):
        return "|".join(filter(None, map(cell_text, cell)))
    if isinstance(cell, Mapping):
        return ", ".join(f"{k}: {text}" for k, v in cell.items() if (text := cell_text(v)))
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < LARGEST_EXACT_FLOAT:
        return str(int(cell))
    if isinstance(cell, datetime.datetime) and cell == cell and cell.time() == datetime.time():
        return str(cell.date())
    return "" if cell is None or (text := str(cell)) in ("nan", "NaT", "<NA>") else text


def values_of(attribute: str) -> list[str]:
    return [value for value in map(str.strip, attribute.split("|")) if value]


def text_checksum(name: str, description: str) -> int:
    """Of all that a model reads of an entity."""
    return xxhash.xxh32_intdigest(f"{name}\0{description}".encode(errors="replace"))


@dataclass(frozen=True, slots=True)
class Candidate:
    """An entity that a mention may mean, or its id in the knowledge base, perhaps with a prior."""

    entity: Entity | str
    prior: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.entity, Entity | str):
            raise InputError(f"a candidate must be an id or an Entity, not {self.entity!r}")
        if self.prior is not None:
            check_weight(f"the prior of {self.id!r}", self.prior)

    @property
    def id(self) -> str:
        return self.entity if isinstance(self.entity, str) else self.entity.id


@dataclass(frozen=True, slots=True)
class Mention:
    """The words `text[start:end]` in their context. Offsets count code points.

    With `candidates`, a linker ranks only those. A pair model reads `document_title` before the
    context; a span model does not use it. `attributes` are the cells that a linker's `match` reads.
    """

    text: str
    start: int
    end: int
    _: KW_ONLY
    id: str | None = None
    candidates: Sequence[Candidate | Entity | str] | None = field(default=None, hash=False)
    document_title: str = ""
    attributes: Mapping[str, Any] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        check_text("text", self.text, MAX_TEXT_CHARACTERS)
        check_text("document_title", self.document_title, MAX_NAME_CHARACTERS)
        if type(self.start) is not int or type(self.end) is not int:
            for name in ("start", "end"):
                value = getattr(self, name)
                if isinstance(value, bool) or not hasattr(value, "__index__"):
                    raise InputError(f"{name} ({value!r}) must be a whole number")
                object.__setattr__(self, name, operator.index(value))
        start, end = self.start, self.end
        if start < 0:
            raise InputError(f"start ({start}) is negative")
        if end > len(self.text):
            raise InputError(f"end ({end}) is past the text's {len(self.text)} characters")
        if start >= end:
            raise InputError(f"the span is empty: start ({start}) must be less than end ({end})")
        if end - start > MAX_NAME_CHARACTERS:
            raise InputError(
                f"the span has {end - start:,} characters; the limit is {MAX_NAME_CHARACTERS:,}"
            )
        if is_blank(self.words):
            raise InputError(f"the span from {start} to {end} is blank ({self.words!r})")
        if self.id is not None and not isinstance(self.id, str):
            object.__setattr__(self, "id", str(self.id))
        if self.attributes is not None:
            object.__setattr__(self, "attributes", as_attributes(self.attributes))
        if self.candidates is not None:
            object.__setattr__(self, "candidates", as_candidates(self.candidates))

    @property
    def words(self) -> str:
        """The mention itself."""
        return self.text[self.start : self.end]


def as_candidates(given: Sequence[Candidate | Entity | str]) -> tuple[Candidate, ...]:
    if isinstance(given, str):
        raise InputError(f"candidates must be a list, such as [{given!r}]")
    if len(given) > MAX_CANDIDATES:
        raise InputError(f"there are {len(given):,} candidates; the limit is {MAX_CANDIDATES:,}")
    candidates = tuple(c if isinstance(c, Candidate) else Candidate(c) for c in given)
    if len({c.prior is None for c in candidates}) > 1:
        lacking = next(c.id for c in candidates if c.prior is None)
        raise InputError(f"candidate {lacking!r} has no prior; give one to all or to none")
    return candidates


Item = Mention | Entity


class UniqueIds:
    """Finds a repeated id among many millions, in a few dozen bytes each."""

    def __init__(self) -> None:
        self._text = bytearray()
        self._ends = array("q", [0])
        self._rows = array("q")
        self._files: list[tuple[int, str]] = []

    def add(self, entity_id: str, file: str, row: int) -> None:
        if not self._files or self._files[-1][1] != file:
            self._files.append((len(self._rows), file))
        self._text += entity_id.encode(errors="replace")
        self._ends.append(len(self._text))
        self._rows.append(row)

    def check(self) -> None:
        import numpy as np
        import pyarrow as pa

        buffers = [None, pa.py_buffer(self._ends), pa.py_buffer(self._text)]
        ids = pa.Array.from_buffers(pa.large_string(), len(self._rows), buffers)
        first_seen = ids.dictionary_encode().indices.to_numpy()
        for second in np.flatnonzero(first_seen != np.arange(len(ids)))[:1].tolist():
            first, again = self._place(int(first_seen[second])), self._place(second)
            raise InputError(
                f"{again}: the id {ids[second].as_py()!r} is also that of {first}; "
                "give each entity an id of its own (without one, its name is its id)"
            )

    def _place(self, at: int) -> str:
        _, file = self._files[bisect_right(self._files, at, key=lambda start: start[0]) - 1]
        return f"{file}, row {self._rows[at]}"
