"""Who may ask, and how much: the checks that every request passes first."""

import asyncio
import hmac
import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers, QueryParams
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# OpenRefine's own page asks the reconciliation service for its manifest and its types.
OPENREFINE = ("http://127.0.0.1:3333", "http://localhost:3333")
_WITHOUT_KEY = ("/", "/health")
_ALWAYS_ANSWERED = ("/health", "/metrics")


@dataclass(frozen=True)
class Limits:
    body_bytes: int = 4 << 20
    requests: int = 256
    mentions: int = 10_000


@dataclass(frozen=True)
class Access:
    """`local` holds a server to loopback's own host names, against DNS rebinding."""

    api_key: str | None = None
    local: bool = True
    origins: Sequence[str] = ()

    @property
    def look_up_path(self) -> str:
        """What stands in for the key after /reconcile, for suggestions and previews alone.

        OpenRefine adds its own query to those addresses, and shows them as links.
        """
        if not self.api_key:
            return ""
        return f"/{hmac.new(self.api_key.encode(), b'look-up', 'sha256').hexdigest()[:32]}"


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def busy() -> Response:
    return JSONResponse({"detail": "the queue is full"}, 503, {"Retry-After": "1"})


class Guard:
    def __init__(self, app: ASGIApp, access: Access, limits: Limits) -> None:
        self._app, self._access, self._limits = app, access, limits
        self._running = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        origin = headers.get("origin")
        guests = [
            *self._access.origins,
            *(OPENREFINE if scope["path"].startswith("/reconcile") else ()),
        ]

        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"x-content-type-options", b"nosniff")]
                if origin and origin in guests:
                    message["headers"] += [
                        (b"access-control-allow-origin", origin.encode()),
                        (b"vary", b"Origin"),
                    ]
            await send(message)

        own = f"/reconcile{self._access.look_up_path}/"
        is_open = hmac.compare_digest(scope["path"][: len(own)].encode(), own.encode())
        if is_open := is_open and len(scope["path"]) > len(own):
            scope = {**scope, "path": f"/reconcile/{scope['path'][len(own) :]}"}
        is_open |= scope["path"] in _WITHOUT_KEY or scope["path"].startswith("/static/")
        if early := self._answer_early(scope, headers, origin in guests, is_open):
            return await early(scope, receive, marked)
        self._running += 1
        try:
            await self._while_connected(scope, receive, marked)
        finally:
            self._running -= 1

    async def _while_connected(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Read the body, and then run the request until it is answered or its client has left."""
        body, more = bytearray(), True
        while more:
            message = await receive()
            if message["type"] == "http.disconnect":
                return
            body += message.get("body", b"")
            more = message.get("more_body", False)
            if len(body) > self._limits.body_bytes:
                return await JSONResponse({"detail": self._too_long}, 413)(scope, receive, send)
        leaving = asyncio.ensure_future(receive())
        unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]

        async def replay() -> Message:
            return unread.pop() if unread else await asyncio.shield(leaving)

        running = asyncio.ensure_future(self._app(scope, replay, send))
        try:
            await asyncio.wait([running, leaving], return_when=asyncio.FIRST_COMPLETED)
            if running.done():
                running.result()
        finally:
            running.cancel()
            leaving.cancel()

    @property
    def _too_long(self) -> str:
        return f"a body may hold {self._limits.body_bytes:,} bytes"

    def _answer_early(
        self, scope: Scope, headers: Headers, is_guest: bool, is_open: bool
    ) -> Response | None:
        host, origin, path = headers.get("host", ""), headers.get("origin"), scope["path"]
        if self._access.local and not is_loopback(_hostname(host)):
            return JSONResponse({"detail": "this server answers to localhost only"}, 403)
        if origin and not is_guest and origin.partition("://")[2] != host:
            return JSONResponse(
                {"detail": "another site's page may not ask; see --allow-origin"}, 403
            )
        if is_guest and scope["method"] == "OPTIONS":
            return Response(
                None,
                204,
                {"Access-Control-Allow-Headers": "Content-Type, Authorization, X-API-Key"},
            )
        if self._access.api_key and not is_open and not self._has_key(scope, headers):
            return JSONResponse(
                {"detail": "send the API key as a bearer token"},
                401,
                {"WWW-Authenticate": "Bearer"},
            )
        length = headers.get("content-length", "")
        if length.isdecimal() and int(length) > self._limits.body_bytes:
            return JSONResponse({"detail": self._too_long}, 413)
        return (
            busy()
            if self._running >= self._limits.requests and path not in _ALWAYS_ANSWERED
            else None
        )

    def _has_key(self, scope: Scope, headers: Headers) -> bool:
        offered = [headers.get("authorization", "").partition(" ")[2], headers.get("x-api-key", "")]
        if scope["path"].startswith("/reconcile"):  # OpenRefine can send nothing but an address
            offered.append(QueryParams(scope["query_string"]).get("api_key", ""))
        key = (self._access.api_key or "").encode()
        return any(hmac.compare_digest(value.encode(), key) for value in offered)


def _hostname(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
