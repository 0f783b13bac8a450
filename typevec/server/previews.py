"""An entity as HTML, for a reconciliation client to show."""

import re
from html import escape

from typevec.server.batcher import Json

_ADDRESS = re.compile(r"https?://\S+", re.IGNORECASE)
_TYPES = 6


def fragment(entity: Json) -> str:
    facts = {name: _value(name, value) for name, value in entity["attributes"].items()}
    facts["also called"] = escape(", ".join(entity["aliases"]))
    facts["types"] = escape(", ".join(name for name, _ in entity["types"][:_TYPES]))
    lines = [f"<strong>{escape(entity['name'])}</strong> <small>{escape(entity['id'])}</small>"]
    lines += [escape(entity["description"])]
    lines += [f"<small>{escape(name)}</small> {value}" for name, value in facts.items() if value]
    return "".join(f"<div>{line}</div>" for line in lines if line)


def page(entity: Json) -> str:
    return (
        f'<!doctype html><meta charset="utf-8"><title>{escape(entity["name"])}</title>'
        '<link rel="stylesheet" href="/static/shared.css">'
        f'<body class="preview">{fragment(entity)}</body>'
    )


def _value(name: str, value: str) -> str:
    if name == "url" and _ADDRESS.fullmatch(value):
        return f'<a href="{escape(value)}" target="_blank" rel="noreferrer">{escape(value)}</a>'
    return escape(value)
