"""What OpenAPI says of the rows. `RowParser` is what checks them."""

from typing import Any

Schema = dict[str, Any]

_TEXT: Schema = {"type": "string"}
_NUMBER: Schema = {"type": "number"}
_OFFSET: Schema = {"type": "integer", "minimum": 0}


def _object(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties}


def _list(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _or_null(schema: Schema) -> Schema:
    return {"anyOf": [schema, {"type": "null"}]}


_SHARES: Schema = {"type": "object", "additionalProperties": _NUMBER}
_ENTITY = {
    "id": _TEXT,
    "name": _TEXT,
    "description": _TEXT,
    "aliases": {"anyOf": [_list(_TEXT), _SHARES]},
    "attributes": {"type": "object"},
}
_CANDIDATES = _list({"anyOf": [_TEXT, _object(**_ENTITY, prior=_NUMBER)]})
_SPAN = {"start": _OFFSET, "end": _OFFSET, "mention": _TEXT, "candidates": _CANDIDATES}
_ROW = _object(
    **_ENTITY, **_SPAN, text=_TEXT, mentions=_list(_object(**_SPAN)), document_title=_TEXT
)
_EXAMPLE = {"text": "Jaguar will build its new electric car in England.", "mention": "Jaguar"}

ROWS = _list(_ROW) | {"examples": [[_EXAMPLE]]}
EXPLORATION = _object(row=_ROW, rules=_TEXT) | {
    "required": ["row"],
    "examples": [{"row": _EXAMPLE}],
}

_SCORED = {"entity": _TEXT, "entity_name": _TEXT, "cosine": _or_null(_NUMBER)}
_EXPLAINED = {
    "confidence": _NUMBER,
    "shared_types": _SHARES,
    "other_types": _NUMBER,
    "signals": _SHARES,
}
_RESULTS: dict[str, Schema] = {
    "types": {"types": _SHARES},
    "neighbors": {"neighbors": _list(_object(**_SCORED))},
    "candidates": {
        "entity": _or_null(_TEXT),
        "entity_name": _or_null(_TEXT),
        "confidence": _NUMBER,
        "candidates": _list(_object(**_SCORED, **_EXPLAINED)),
    },
}
_REFUSALS = {
    "401": "The API key is missing or wrong",
    "403": "A foreign Host or Origin",
    "413": "The request is too large",
    "422": "Bad input; `detail` gives the row and the cause",
    "503": "The queue is full; see Retry-After",
}


def operation(body: Schema, result: str) -> Schema:
    def content(schema: Schema) -> Schema:
        return {"content": {"application/json": {"schema": schema}}}

    row = _object(
        id=_TEXT, start=_or_null(_OFFSET), end=_or_null(_OFFSET), mention=_TEXT, **_RESULTS[result]
    )
    refusals = {status: {"description": why} for status, why in _REFUSALS.items()}
    return {
        "requestBody": {"required": True, **content(body)},
        "responses": {"200": content(_list(row)), **refusals},
    }
