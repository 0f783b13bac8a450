"""The W3C Reconciliation Service API 0.2, which OpenRefine speaks."""

from collections import defaultdict
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qs

from fastapi import FastAPI, Request
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from typevec import __version__
from typevec.errors import InputError
from typevec.files.rows import Row
from typevec.records import SURE, is_blank
from typevec.server.batcher import Json
from typevec.server.service import LARGE_BODY, Ask, Service, in_background

ANY_TYPE = {"id": "*", "name": "Any entity"}
_MOST_CANDIDATES, _SUGGESTIONS = 100, 20


class Reconciled(BaseModel):
    id: str
    name: str = ""


Value = str | int | float | bool | Reconciled


class Property(BaseModel):
    pid: str
    v: Value | list[Value]


class ReconciliationQuery(BaseModel):
    query: str = ""
    type: str | list[str] = []
    limit: float = Field(5, ge=0, allow_inf_nan=False)
    properties: list[Property] = []

    @property
    def context(self) -> str:
        """The row's other columns. What they are called does not matter."""
        values = [v for p in self.properties for v in (p.v if isinstance(p.v, list) else [p.v])]
        return ", ".join((v.name or v.id) if isinstance(v, Reconciled) else str(v) for v in values)

    @property
    def hint(self) -> str | None:
        types = [self.type] if isinstance(self.type, str) else self.type
        return next((name for name in types if name and name != ANY_TYPE["id"]), None)


_QUERIES = TypeAdapter(dict[str, ReconciliationQuery])


def add_routes(app: FastAPI, service: Service) -> None:
    async def respond(request: Request, queries: str | None) -> Json:
        if queries is None:
            return _manifest(
                str(request.url.replace(query="")), bool(request.query_params.get("api_key"))
            )
        parsed, groups = await in_background(len(queries) > LARGE_BODY, _parse, service, queries)
        answers: Json = {key: {"result": []} for key in parsed}
        with service.batcher.admitting([row for rows in groups.values() for row in rows]):
            for ask, rows in groups.items():
                for link in await service.batcher.run(ask, rows):
                    answers[link["id"]]["result"] = _candidates(link, parsed[link["id"]])
        return answers

    @app.get("/reconcile")
    async def manifest_or_queries(request: Request, queries: str | None = None) -> Json:
        """The service's manifest or, with `queries`, their candidates."""
        return await respond(request, queries)

    @app.post("/reconcile")
    async def posted_queries(request: Request) -> Json:
        """The same, with `queries` in a form."""
        body = (await request.body()).decode(errors="replace")
        form = await in_background(len(body) > LARGE_BODY, parse_qs, body)
        return await respond(request, form.get("queries", [request.query_params.get("queries")])[0])

    @app.get("/reconcile/types")
    async def suggest_types(prefix: str = "") -> Json:
        start = prefix.strip().lower()
        names = [name for name in service.linker.encoder.types if name.lower().startswith(start)]
        return {"result": [{"id": name, "name": name} for name in names[:_SUGGESTIONS]]}


def _parse(
    service: Service, queries: str
) -> tuple[dict[str, ReconciliationQuery], dict[Ask, list[Row]]]:
    """The queries, and the rows of those that ask alike. A row's id is its query's key."""
    try:
        parsed = _QUERIES.validate_json(queries)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"queries: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    asked = {key: query for key, query in parsed.items() if not is_blank(query.query)}
    rows = service.parse(
        "link", [{"name": q.query, "description": q.context} for q in asked.values()]
    )
    groups = defaultdict(list)
    for (key, query), row in zip(asked.items(), rows, strict=True):
        top = max(1, min(int(query.limit), _MOST_CANDIDATES))
        groups[Ask("link", (("top", top), ("type", query.hint)))].append(replace(row, id=key))
    return parsed, groups


def _candidates(link: Json, query: ReconciliationQuery) -> list[Json]:
    return [
        {
            "id": candidate["entity"],
            "name": candidate["entity_name"],
            "score": round(100 * candidate["confidence"], 2),
            "match": candidate["entity"] == link["entity"] and link["confidence"] >= SURE,
            "type": [ANY_TYPE],
            "features": [{"id": "cosine", "value": candidate["cosine"]}]
            * (candidate["cosine"] is not None),
        }
        for candidate in link["candidates"][: int(query.limit)]
    ]


def _manifest(url: str, has_key: bool) -> Json:
    manifest: dict[str, Any] = {
        "versions": ["0.2"],
        "name": "typevec",
        "serviceVersion": __version__,
        "identifierSpace": "urn:typevec:entity",
        "schemaSpace": "urn:typevec:type",
        "defaultTypes": [ANY_TYPE],
    }
    if not has_key:  # a client would not carry the key over to this address
        manifest["suggest"] = {"type": {"service_url": url, "service_path": "/types"}}
    return manifest
