"""The fields that a row may have, however they are spelt, and the values in their cells."""

import ast
import datetime
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

import orjson

from typevec.errors import InputError
from typevec.records import KNOWN_ATTRIBUTES, LARGEST_EXACT_FLOAT, ErrorCell, spelling

# A row needs one of these to be anything at all.
SHAPE_FIELDS = frozenset({"text", "context", "mention", "name", "title", "word", "mention_span"})
INPUT_FIELDS = SHAPE_FIELDS | {
    *("id", "start", "end", "mentions", "description", "aliases", "candidates", "document_title"),
    *("ex_id", "left_context", "right_context"),
    *("annot_id", "left_context_token", "right_context_token"),
}
LABEL_FIELDS = frozenset({"gold", "types", "categories", "y_category", "y_str"})
FIELDS = INPUT_FIELDS | LABEL_FIELDS
RENAMEABLE = FIELDS | {*KNOWN_ATTRIBUTES}
_OF_MENTIONS = frozenset({"start", "end", "mention", "mentions", "word", "mention_span"})

_LONGEST_LITERAL = 1_000_000
_NAME_HEADING = re.compile(r"name_of_\w{1,40}|\w{0,40}name")
_OTHER_NAMES = re.compile(
    r"(\w*_)?(first|last|middle|given|family|sur|fore|nick|short|user|file|sheet|contact|host)_?name"
)
_LIST_SEPARATOR = re.compile(r"[|\r\n]")


def field_columns(columns: Iterable[Any], renamed: Mapping[str, str]) -> dict[str, Any]:
    """The column that holds each field. `renamed` maps a field to another column, or to "" for none."""
    taken = {spelling(column) for column in renamed.values()}
    found: dict[str, Any] = {}
    for column in columns:
        name = spelling(column)
        fields = [field for field, source in renamed.items() if source and spelling(source) == name]
        # Whoever says which column has the names does not mean a `Start` to be an offset.
        is_ruled_out = name in renamed or (renamed.get("name") and name in _OF_MENTIONS)
        if name in FIELDS and name not in taken and not is_ruled_out:
            fields.append(name)
        for field in fields:
            if field in found:
                raise InputError(f"both {found[field]!r} and {column!r} give the {field}")
            found[field] = column
    return found


def likely_names(columns: Iterable[Any]) -> list[str]:
    """Headings such as `Company Name`."""
    spelt = ((c, spelling(c.strip(' "'))) for c in columns if isinstance(c, str) and len(c) < 60)
    return [
        c for c, own in spelt if _NAME_HEADING.fullmatch(own) and not _OTHER_NAMES.fullmatch(own)
    ]


def table_columns(columns: Sequence[Any], renamed: Mapping[str, str]) -> dict[str, Any]:
    """`field_columns` for a table, whose names may be under its one likely heading."""
    found = field_columns(columns, renamed)
    if found.keys() & SHAPE_FIELDS - {"title", "word"} or {"name", "title"} & renamed.keys():
        return found
    free = [column for column in columns if column not in found.values()]
    choices = likely_names(free) or (free if len(columns) == 1 else [])
    if choices and len(choices := choices + [found.get("title")] * ("title" in found)) > 1:
        raise InputError(
            f"the names could be in any of the columns {choices}; "
            f"choose one, as in --column {f'name={choices[0]}'!r}"
        )
    return found | {"name": choices[0]} if choices else found


def is_missing(value: object) -> bool:
    """None, an empty cell, or the NaN that pandas has for one."""
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or (isinstance(value, float) and math.isnan(value))


def as_text(field: str, value: object) -> str:
    """A cell as it reads on screen: a name such as 1984 may arrive as a number."""
    if type(value) is str:
        return value
    if isinstance(value, str):
        return "" if isinstance(value, ErrorCell) else value
    if value is None or is_missing(value):
        return ""
    if isinstance(value, float) and value.is_integer():
        if abs(value) >= LARGEST_EXACT_FLOAT:
            raise InputError(f"{field} ({value}) has lost digits as a number; store it as text")
        return str(int(value))
    if isinstance(
        value, int | float | Decimal | datetime.date | datetime.time | datetime.timedelta
    ):
        return str(value)
    raise InputError(f"{field} must be text, not {type(value).__name__}")


def as_number(field: str, value: Any) -> float:
    try:
        if not isinstance(value, bool):
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{field} ({value!r:.40}) is not a number")


def as_offset(field: str, value: object) -> int:
    if type(value) is int:
        return value
    if is_missing(value):
        raise InputError(f"{field} is missing")
    if isinstance(value, str) and re.fullmatch(r"\s*[1-9]\d{0,2}\.\d{3}\s*", value):
        raise InputError(f"{field} ({value!r}) is ambiguous; write it with digits alone")
    number = as_number(field, value)
    if not number.is_integer():
        raise InputError(f"{field} ({value!r}) must be a whole number")
    return int(number)


def as_collection(field: str, value: object) -> list[Any] | dict[Any, Any]:
    """A list or a map; from a cell, one written as JSON or by pandas, or values split by `|` or by
    line ends, or failing those by `; `.
    """
    if isinstance(value, list | dict):
        return value
    if isinstance(value, tuple):
        return list(value)
    text = as_text(field, value).strip()
    if text[:1] + text[-1:] in ("[]", "{}"):
        parsers: list[Callable[[str], Any]] = [orjson.loads]
        if len(text) < _LONGEST_LITERAL:
            parsers.append(ast.literal_eval)
        for parse in parsers:
            try:
                if isinstance(parsed := parse(text), list | dict):
                    return parsed
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
    parts = _LIST_SEPARATOR.split(text)
    return [p.strip() for p in (parts if len(parts) > 1 else text.split("; ")) if p.strip()]


def as_list(field: str, value: object) -> list[Any]:
    collection = as_collection(field, value)
    if isinstance(collection, dict):
        raise InputError(f"{field} must be a list, not a map")
    return collection
