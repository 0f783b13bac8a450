"""The fields that a row may have, however they are spelt, and the values in their cells."""

import ast
import datetime
import math
import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any

import orjson

from typevec.errors import InputError

# A row needs one of these to be anything at all.
SHAPE_FIELDS = frozenset({"text", "context", "mention", "name", "title", "word", "mention_span"})
INPUT_FIELDS = SHAPE_FIELDS | {
    *("id", "start", "end", "mentions", "description", "aliases", "candidates", "document_title"),
    *("ex_id", "left_context", "right_context"),
    *("annot_id", "left_context_token", "right_context_token"),
}
LABEL_FIELDS = frozenset({"gold", "types", "categories", "y_category", "y_str"})
FIELDS = INPUT_FIELDS | LABEL_FIELDS

_LARGEST_EXACT_FLOAT = 2**53
_LONGEST_LITERAL = 1_000_000


def spelling(column: object) -> str:
    """`" Document Title"` and `"document-title"` are both `document_title`."""
    return re.sub(r"[\s_-]+", "_", str(column).strip().casefold())


def field_columns(columns: Iterable[Any], renamed: Mapping[str, str]) -> dict[str, Any]:
    """The column that holds each field. `renamed` maps a field to a column of another name."""
    taken = {spelling(column) for column in renamed.values()}
    found: dict[str, Any] = {}
    for column in columns:
        name = spelling(column)
        fields = [field for field, source in renamed.items() if spelling(source) == name]
        if name in FIELDS and name not in taken and name not in renamed:
            fields.append(name)
        for field in fields:
            if field in found:
                raise InputError(f"both {found[field]!r} and {column!r} give the {field}")
            found[field] = column
    return found


def is_missing(value: object) -> bool:
    """None, an empty cell, or the NaN that pandas has for one."""
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or (isinstance(value, float) and math.isnan(value))


def as_text(field: str, value: object) -> str:
    """A cell as it reads on screen: a name such as 1984 may arrive as a number."""
    if isinstance(value, str):
        return value
    if is_missing(value):
        return ""
    if isinstance(value, float) and value.is_integer():
        if abs(value) >= _LARGEST_EXACT_FLOAT:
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
    """A list or a map; from a cell, one written as JSON or by pandas, or values split by `|`."""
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
    return [part.strip() for part in text.split("|") if part.strip()]


def as_list(field: str, value: object) -> list[Any]:
    collection = as_collection(field, value)
    if isinstance(collection, dict):
        raise InputError(f"{field} must be a list, not a map")
    return collection
