"""The W3C Reconciliation Service API 0.2, which OpenRefine speaks."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, TypeVar
from urllib.parse import parse_qsl

from fastapi import FastAPI, HTTPException, Query, Request
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from typevec import __version__
from typevec.attributes.matches import Match
from typevec.errors import InputError
from typevec.files.rows import Row
from typevec.records import SURE, Entity, cell_text, is_blank, spelling, values_of
from typevec.review.entities import shortened
from typevec.server import previews
from typevec.server.batcher import Json, TooLarge
from typevec.server.guard import OPENREFINE, Access
from typevec.server.service import LARGE_BODY, Ask, Service, in_background
from typevec.server.web import Words

T = TypeVar("T")
Cursor = Annotated[int, Query(ge=0, le=1000)]

ANY_TYPE = {"id": "*", "name": "Any entity"}
_CONTEXT = {"id": "context", "name": "context", "description": "Any text that tells of the name"}
_OWN_PROPERTIES = ("description", "aliases", "types")
_MOST_CANDIDATES, _SUGGESTIONS, _BATCH, _TYPES = 100, 20, 50, 3
_MOST_CELLS = 100_000  # of a data extension


class Reconciled(BaseModel):
    id: str
    name: str = ""


Value = str | int | float | bool | Reconciled


class Property(BaseModel):
    pid: str
    v: Value | list[Value]

    @property
    def values(self) -> list[str]:
        given = self.v if isinstance(self.v, list) else [self.v]
        return [(v.name or v.id) if isinstance(v, Reconciled) else cell_text(v) for v in given]


class ReconciliationQuery(BaseModel):
    query: str = ""
    type: str | list[str] = []
    limit: float = Field(5, ge=0, allow_inf_nan=False)
    properties: list[Property] = []

    @property
    def hint(self) -> str | None:
        types = [self.type] if isinstance(self.type, str) else self.type
        return next((name for name in types if name and name != ANY_TYPE["id"]), None)


class Extension(BaseModel):
    ids: list[str]
    properties: list[Reconciled]


_QUERIES, _EXTENSION = TypeAdapter(dict[str, ReconciliationQuery]), TypeAdapter(Extension)


def add_routes(app: FastAPI, service: Service, access: Access) -> None:
    entities, matches = service.entities, _matches(service)
    framers = " ".join(["'self'", *OPENREFINE, *access.origins])
    policy = f"default-src 'none'; style-src 'self'; base-uri 'none'; frame-ancestors {framers}"

    async def respond(request: Request, queries: str | None, extend: str | None) -> Json:
        if queries is None and extend is not None:
            return await asyncio.to_thread(_extended, service, extend)
        if queries is None:
            return _manifest(f"{request.url.replace(query='')}{access.look_up_path}")
        parsed, groups = await in_background(
            len(queries) > LARGE_BODY, _parse, service, matches, queries
        )
        with service.batcher.admitting([row for rows in groups.values() for row in rows]):
            links = [own for ask in groups for own in await service.batcher.run(ask, groups[ask])]
        return await asyncio.to_thread(_answers, service, parsed, links)

    @app.get("/reconcile")
    async def manifest_or_queries(
        request: Request, queries: str | None = None, extend: str | None = None
    ) -> Json:
        """The service's manifest; with `queries`, their candidates; with `extend`, attributes."""
        return await respond(request, queries, extend)

    @app.post("/reconcile")
    async def posted_queries(request: Request) -> Json:
        """The same, from a form."""
        body = await request.body()
        form = {**request.query_params, **await in_background(len(body) > LARGE_BODY, _form, body)}
        return await respond(request, form.get("queries"), form.get("extend"))

    @app.get("/reconcile/types")
    def suggest_types(prefix: Words = "", cursor: Cursor = 0) -> Json:
        return {"result": [*map(_named, service.types(prefix, cursor + _SUGGESTIONS)[cursor:])]}

    @app.get("/reconcile/entities")
    def suggest_entities(prefix: Words = "", cursor: Cursor = 0) -> Json:
        ids = entities.search(prefix, cursor + _SUGGESTIONS)[cursor:]
        return {"result": [_entity(own, "notable") for own in entities.described(ids)]}

    @app.get("/reconcile/properties")
    def suggest_properties(prefix: Words = "", cursor: Cursor = 0) -> Json:
        """`context` is always offered, since OpenRefine takes no property that was not."""
        about = {"description": "Compared with this attribute of each candidate"}
        found = dict.fromkeys(
            m.attribute for name, m in matches.items() if spelling(prefix) in name
        )
        return {"result": [*(_named(name) | about for name in found), _CONTEXT][cursor:]}

    @app.get("/reconcile/proposals")
    def propose_properties(type: str = ANY_TYPE["id"]) -> Json:
        """What data extension can add."""
        names = dict.fromkeys([*entities.attributes, *_OWN_PROPERTIES])
        return {"type": type, "properties": [*map(_named, names)]}

    def one(entity: str, show: Callable[[Json], str]) -> str:
        if not (found := entities.described([entity])):
            raise HTTPException(404, "there is no entity with that id")
        return show(found[0])

    @app.get("/reconcile/preview/{entity:path}", response_class=HTMLResponse)
    def preview(entity: str) -> HTMLResponse:
        headers = {"Content-Security-Policy": policy, "Referrer-Policy": "no-referrer"}
        return HTMLResponse(one(entity, previews.page), headers=headers)

    @app.get("/reconcile/flyout/{entity:path}")
    def flyout(entity: str) -> Json:
        return {"id": entity, "html": one(entity, previews.fragment)}


def _form(body: bytes) -> dict[str, str]:
    """Its UTF-8 may be percent-encoded or not."""
    try:
        return dict(parse_qsl(body.decode(), errors="strict"))
    except UnicodeError:
        raise InputError("the form is not UTF-8 text") from None


def _checked(label: str, adapter: TypeAdapter[T], text: str) -> T:
    try:
        return adapter.validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{label}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def _matches(service: Service) -> dict[str, Match]:
    """By the spelling of a property. The server's own keep their columns, as its decisions do."""
    own = service.linker.options.matches
    return (
        {spelling(name): Match(name, name, False) for name in service.entities.attributes}
        | {spelling(match.attribute): match for match in own}
        | {spelling(match.column): match for match in own}
    )


def _parse(
    service: Service, matches: dict[str, Match], queries: str
) -> tuple[dict[str, ReconciliationQuery], dict[Ask, list[Row]]]:
    """The queries, and the rows of those that ask alike. A row's id is its query's key."""
    parsed, groups = _checked("queries", _QUERIES, queries), defaultdict(list)
    own = service.linker.options.matches
    for key, query in parsed.items():
        if is_blank(query.query):
            continue
        cells, context, used = defaultdict[str, list[str]](list), list[str](), dict.fromkeys(own)
        for given in query.properties:
            if match := matches.get(spelling(given.pid)):
                cells[match.column] += given.values
                used[match] = None
            else:
                context += filter(None, given.values)
        (row,) = service.parse("link", [{"name": query.query, "description": ", ".join(context)}])
        options = {
            "top": max(1, min(int(query.limit), _MOST_CANDIDATES)),
            "type": query.hint,
            "match": tuple(f"{match.column}={match.attribute}" for match in used),
        }
        groups[Ask("link", tuple(options.items()))].append(replace(row, id=key, cells=cells))
    return parsed, groups


def _answers(service: Service, queries: dict[str, ReconciliationQuery], links: list[Json]) -> Json:
    ids = [*{own["entity"] for link in links for own in link["candidates"]}]
    known = {own["id"]: _entity(own, "type") for own in service.entities.described(ids)}
    answers: Json = {key: {"result": []} for key in queries}
    for link in links:
        answers[link["id"]]["result"] = [
            known[own["entity"]]
            | {
                "score": round(100 * own["confidence"], 2),
                "match": own["entity"] == link["entity"] and link["confidence"] >= SURE,
                "features": [{"id": "cosine", "value": own["cosine"]}]
                * (own["cosine"] is not None),
            }
            for own in link["candidates"][: int(queries[link["id"]].limit)]
        ]
    return answers


def _named(name: str) -> Json:
    return {"id": name, "name": name}


def _entity(entity: Json, types_as: str) -> Json:
    """Without a description, its attributes tell it from its namesakes."""
    about = entity["description"] or ", ".join(map(": ".join, entity["attributes"].items()))
    return {
        "id": entity["id"],
        "name": entity["name"],
        "description": shortened(about, 200),
        types_as: [_named(name) for name, _ in entity["types"][:_TYPES]],
    }


def _extended(service: Service, text: str) -> Json:
    asked, entities = _checked("extend", _EXTENSION, text), service.entities
    names = [own.id for own in asked.properties]
    if (size := len(asked.ids) * max(1, len(names))) > _MOST_CELLS:
        raise TooLarge(f"that is {size:,} cells; a data extension may have {_MOST_CELLS:,}")
    service.shown([name for name in names if name not in _OWN_PROPERTIES])
    shown = {spelling(name): name for name in entities.attributes}

    def values(entity: Entity, name: str) -> list[str]:
        if spelling(name) in shown:
            return values_of(entity.attributes.get(shown[spelling(name)], ""))
        if name == "types":
            return [own for own, chance in entities.types([entity.id])[0] if chance >= 0.5]
        return [*filter(None, entity.aliases if name == "aliases" else [entity.description])]

    rows: dict[str, Any] = {own: {name: [] for name in names} for own in asked.ids}
    for entity in entities.whole([*rows]):
        rows[entity.id] = {name: [{"str": own} for own in values(entity, name)] for name in names}
    return {"meta": [*map(_named, names)], "rows": rows}


def _manifest(url: str) -> Json:
    def at(path: str) -> Json:
        return {"service_url": url, "service_path": path}

    preview = {"url": url + "/preview/{{id}}"}
    return {
        "versions": ["0.2"],
        "name": "typevec",
        "serviceVersion": __version__,
        "identifierSpace": "urn:typevec:entity",
        "schemaSpace": "urn:typevec:type",
        "defaultTypes": [ANY_TYPE],
        "batchSize": _BATCH,
        "view": preview,
        "preview": preview | {"width": 420, "height": 180},
        "suggest": {
            "entity": at("/entities") | {"flyout_service_path": "/flyout/${id}"},
            "property": at("/properties"),
            "type": at("/types"),
        },
        "extend": {"propose_properties": at("/proposals"), "property_settings": []},
    }
