"""Which columns of a row are compared with which attributes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from typevec.errors import InputError
from typevec.records import spelling

Listed = str | Sequence[str] | Mapping[str, str] | None


class Match(NamedTuple):
    column: str
    attribute: str
    is_required: bool

    @property
    def label(self) -> str:
        """Its name among a candidate's signals."""
        return f"column {spelling(self.column)}"


def listed(names: Listed) -> tuple[str, ...]:
    """`"a,b=c"`, `["a", "b=c"]` and `{"a": "a", "b": "c"}` say the same."""
    if isinstance(names, Mapping):
        names = [f"{ours}={theirs}" for ours, theirs in names.items()]
    names = names.split(",") if isinstance(names, str) else names or ()
    return tuple(dict.fromkeys(name.strip() for name in names if name.strip()))


def matches_of(match: Listed, require: Listed) -> tuple[Match, ...]:
    found: dict[str, Match] = {}
    for is_required, pairs in enumerate(map(listed, (match, require))):
        for pair in pairs:
            ours, equals, theirs = map(str.strip, pair.partition("="))
            if not ours or (equals and not theirs):
                raise InputError(f"{pair!r} is not COLUMN or COLUMN=ATTRIBUTE")
            earlier = found.get(spelling(ours))
            if earlier and theirs and spelling(earlier.attribute) != spelling(theirs):
                raise InputError(f"the column {ours!r} is matched with two attributes; choose one")
            attribute = earlier.attribute if earlier else theirs or ours
            found[spelling(ours)] = Match(ours, attribute, bool(is_required))
    return tuple(found.values())
