"""What `serve` and `review` share: the app's settings, the pages' files, and entity look-up."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request
from fastapi.responses import JSONResponse, Response

from typevec import __version__
from typevec.errors import InputError, ModelError
from typevec.review.entities import LONGEST_QUERY, Entities

Words = Annotated[str, Query(max_length=LONGEST_QUERY)]
Top = Annotated[int, Query(ge=1, le=100)]

_STATIC = Path(__file__).with_name("static")
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
_PAGE_POLICY = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'"


def new_app(page: str, entities: Entities, refusals: dict[type[Exception], int]) -> FastAPI:
    """`page` is served at the root. `refusals` has the status of each error that is told."""
    # FastAPI's own documentation pages load scripts from elsewhere, and its traces would hold users' text.
    app = FastAPI(
        title="typevec",
        version=__version__,
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    files = {
        f"/static/{own.name}": own for own in _STATIC.iterdir() if own.suffix in (".js", ".css")
    }
    for path, file in (files | {"/": _STATIC / page}).items():
        app.add_route(path, _static(file), include_in_schema=False)
    for error, status in ({InputError: 422, ModelError: 422} | refusals).items():
        app.add_exception_handler(error, _refusal(status))

    @app.get("/entities")
    def look_up(
        id: Annotated[list[str] | None, Query(max_length=100)] = None, q: Words = "", top: Top = 10
    ) -> list[dict[str, Any]]:
        """Entities by `id`, or those that the words `q` find."""
        return entities.described(id or entities.search(q, top))

    return app


def _refusal(status: int) -> Callable[[Request, Exception], Response]:
    return lambda request, error: JSONResponse({"detail": str(error)}, status)


def _static(file: Path) -> Callable[[Request], Response]:
    content = file.read_bytes()
    headers = {"Content-Security-Policy": _PAGE_POLICY, "Cache-Control": "no-cache"}
    return lambda request: Response(content, 200, headers, _MEDIA_TYPES[file.suffix])
