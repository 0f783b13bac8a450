"""A row's labels, as type names and as a vocabulary's ids."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from typevec.files.fields import as_list, as_text
from typevec.model.categories import split_category

_LISTED = ("types", "y_category", "y_str")


def is_labelled(fields: Mapping[str, Any]) -> bool:
    return any(name in fields for name in (*_LISTED, "categories"))


def listed_types(fields: Mapping[str, Any]) -> list[str]:
    return [
        as_text(name, value).strip()
        for name in _LISTED
        for value in as_list(name, fields.get(name))
    ]


def categories(fields: Mapping[str, Any]) -> list[str]:
    names = (
        as_text("a category", value) for value in as_list("categories", fields.get("categories"))
    )
    return [name for name in names if name.strip()]


@lru_cache(1 << 18)
def category_types(category: str) -> tuple[str, ...]:
    return tuple(part.lower() for part in split_category(category))


def type_names(fields: Mapping[str, Any]) -> list[str]:
    """The listed types as they are, and the parts of the categories in lower case."""
    parts = (part for category in categories(fields) for part in category_types(category))
    return list(dict.fromkeys(filter(None, [*listed_types(fields), *parts])))
