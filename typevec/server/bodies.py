"""JSON in and out, without holding up the event loop."""

from collections.abc import Callable
from typing import Any

import orjson
from fastapi import Request
from fastapi.responses import Response

from typevec.errors import InputError
from typevec.server.service import LARGE_BODY, in_background

_MANY_RESULTS = 256


async def parsed(request: Request, parse: Callable[[Any], Any]) -> Any:
    body = (await request.body()).removeprefix(b"\xef\xbb\xbf")
    try:
        return await in_background(len(body) > LARGE_BODY, lambda: parse(orjson.loads(body)))
    except orjson.JSONDecodeError as error:
        raise InputError(f"the body is not JSON: {error}") from None


async def json_list(results: list[Any]) -> Response:
    def dump() -> bytes:  # a row at a time, so that other threads get their turns
        return b"[%b]" % b",".join([orjson.dumps(result) for result in results])

    body = await in_background(len(results) > _MANY_RESULTS, dump)
    return Response(body, media_type="application/json")
