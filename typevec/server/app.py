"""The routes."""

import time
from functools import partial
from typing import Annotated, Any

from fastapi import Query, Request
from fastapi.responses import Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from typevec.linking.linker import Linker, LinkOptions
from typevec.server import exploring, reconciliation, schemas
from typevec.server.batcher import Overloaded, TooLarge
from typevec.server.bodies import json_list, parsed
from typevec.server.guard import Access, Guard, Limits, busy
from typevec.server.service import Ask, Metrics, Service
from typevec.server.web import Top, new_app


def create_app(
    linker: Linker, access: Access | None = None, limits: Limits | None = None
) -> ASGIApp:
    access, limits = access or Access(), limits or Limits()
    service = Service(linker, limits.mentions)
    app = new_app("explorer.html", service.entities, {TooLarge: 413})

    async def answer(request: Request, command: Any, **options: Any) -> Response:
        rows = await parsed(request, partial(service.parse, command))
        return await json_list(await service.answer(Ask(command, tuple(options.items())), rows))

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

    exploring.add_routes(app, service)
    if linker.has_index:
        reconciliation.add_routes(app, service, access)
    app.add_exception_handler(Overloaded, lambda request, error: busy())
    paths = {getattr(route, "path", "") for route in app.routes}
    return _Measured(Guard(app, access, limits), service.metrics, paths)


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
