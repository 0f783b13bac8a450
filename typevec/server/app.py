"""The routes."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import orjson
from fastapi import FastAPI, Query, Request
from fastapi.responses import JSONResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from typevec import __version__
from typevec.errors import InputError, ModelError
from typevec.files.rows import Row
from typevec.linking.linker import Linker, LinkOptions
from typevec.model.rules import Rules
from typevec.server import reconciliation, schemas
from typevec.server.batcher import Overloaded, TooLarge
from typevec.server.guard import Access, Guard, Limits, busy
from typevec.server.service import LARGE_BODY, Ask, Metrics, Service, in_background

Top = Annotated[int, Query(ge=1, le=100)]
_PAGE_POLICY = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'"
_EXPLORED_TYPES = 16
_MANY_RESULTS = 256


def create_app(
    linker: Linker, access: Access | None = None, limits: Limits | None = None
) -> ASGIApp:
    limits = limits or Limits()
    service = Service(linker, limits.mentions)
    # FastAPI's own documentation pages load scripts from elsewhere, and its traces would hold users' text.
    app = FastAPI(
        title="typevec",
        version=__version__,
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )

    async def answer(request: Request, command: Any, **options: Any) -> Response:
        rows = await _parsed(request, partial(service.parse, command))
        return await _json(await service.answer(Ask(command, tuple(options.items())), rows))

    @app.post("/embed", openapi_extra=schemas.operation(schemas.ROWS, "types"))
    async def embed(
        request: Request,
        top_k: Annotated[int, Query(ge=1, le=512)] = linker.encoder.top_k,
        min_probability: Annotated[float, Query(ge=0, le=1)] = 0,
    ) -> Response:
        """Type vectors of mentions and entities."""
        return await answer(request, "embed", top_k=top_k, min_probability=min_probability)

    @app.post("/search", openapi_extra=schemas.operation(schemas.ROWS, "neighbors"))
    async def search(
        request: Request,
        top: Top = 10,
        exact: bool = False,
        type: str | None = None,
        show: str | None = None,
    ) -> Response:
        """The nearest entities by type vector alone."""
        return await answer(
            request, "search", top=top, exact=exact, type=type, show=service.shown(show)
        )

    @app.post("/link", openapi_extra=schemas.operation(schemas.ROWS, "candidates"))
    async def link(
        request: Request,
        top: Top = 5,
        explain: bool = False,
        cosine_only: bool = False,
        min_confidence: Annotated[float | None, Query(ge=0, le=1)] = None,
        type: str | None = None,
        match: str | None = None,
        require: str | None = None,
        show: str | None = None,
        by_document: bool = False,
    ) -> Response:
        """Links for mentions, names and plain documents."""
        columns = *service.matched(match, require), service.shown(show)
        decisions = None if cosine_only else linker.options.decisions
        options = LinkOptions(
            top, explain, cosine_only, min_confidence, type, *columns, by_document, decisions
        )
        return await answer(request, "link", **vars(options))

    @app.post("/explore", openapi_extra=schemas.operation(schemas.EXPLORATION, "types"))
    async def explore(request: Request) -> Response:
        """One row's explained links with their types, under trial rules. The explorer page uses it."""

        def parse(body: Any) -> tuple[Rules | None, Row]:
            if not isinstance(body, dict) or not isinstance(toml := body.get("rules", ""), str):
                raise InputError(
                    "the body must be an object with a `row`, and perhaps `rules` in TOML"
                )
            command = "link" if linker.has_index else "embed"
            return Rules.parse(toml) or None, service.parse(command, [body.get("row")])[0]

        rules, row = await _parsed(request, parse)
        links = []
        if linker.has_index:
            links = await service.answer(Ask("link", (("explain", True),), rules), [row])
            if row.kind == "plain":
                spans = [{"start": link["start"], "end": link["end"]} for link in links]
                (row,) = service.parse("embed", [{"text": row.text, "mentions": spans}])
        typed = await service.answer(Ask("embed", (), rules), [row])
        for own in typed:
            own["types"] = dict([*own["types"].items()][:_EXPLORED_TYPES])
        return await _json([own | link for own, link in zip(typed, links or typed, strict=True)])

    @app.get("/health")
    async def health() -> dict[str, Any]:
        entities = len(linker.index) if linker.has_index else None
        return {
            "status": "ok",
            "device": linker.encoder.device,
            "precision": linker.encoder.precision,
            "entities": entities,
        }

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """In Prometheus's text format."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    if linker.has_index:
        reconciliation.add_routes(app, service)
    for path, kind in {"/": "html", "/explorer.js": "javascript", "/explorer.css": "css"}.items():
        app.add_route(
            path, _static(path[1:] or "index.html", f"text/{kind}"), include_in_schema=False
        )
    for error, status in {InputError: 422, ModelError: 422, TooLarge: 413}.items():
        app.add_exception_handler(error, _refusal(status))
    app.add_exception_handler(Overloaded, lambda request, error: busy())
    paths = {getattr(route, "path", "") for route in app.routes}
    return _Measured(Guard(app, access or Access(), limits), service.metrics, paths)


class _Measured:
    def __init__(self, app: ASGIApp, metrics: Metrics, paths: set[str]) -> None:
        self._app, self._metrics, self._paths = app, metrics, paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, path = time.perf_counter(), scope.get("path")
        label = path if path in self._paths else "other"  # or callers could make labels without end

        async def noting(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._metrics.requests.labels(label, message["status"]).inc()
                self._metrics.seconds.labels(label).observe(time.perf_counter() - start)
            await send(message)

        await self._app(scope, receive, noting)


async def _parsed(request: Request, parse: Callable[[Any], Any]) -> Any:
    body = (await request.body()).removeprefix(b"\xef\xbb\xbf")
    try:
        return await in_background(len(body) > LARGE_BODY, lambda: parse(orjson.loads(body)))
    except orjson.JSONDecodeError as error:
        raise InputError(f"the body is not JSON: {error}") from None


async def _json(results: list[Any]) -> Response:
    def dump() -> bytes:  # a row at a time, so that other threads get their turns
        return b"[%b]" % b",".join([orjson.dumps(result) for result in results])

    body = await in_background(len(results) > _MANY_RESULTS, dump)
    return Response(body, media_type="application/json")


def _refusal(status: int) -> Callable[[Request, Exception], Response]:
    return lambda request, error: JSONResponse({"detail": str(error)}, status)


def _static(name: str, media_type: str) -> Callable[[Request], Response]:
    content = (Path(__file__).with_name("static") / name).read_bytes()
    return lambda request: Response(
        content, 200, {"Content-Security-Policy": _PAGE_POLICY}, media_type
    )
