"""The routes of `review`."""

import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from fastapi import Body, Query
from fastapi.responses import Response
from starlette.types import ASGIApp

from typevec.errors import InputError
from typevec.review.entities import Json
from typevec.review.journal import ChangedElsewhere
from typevec.review.queue import Review, View
from typevec.server.guard import Access, Guard, Limits
from typevec.server.web import Words, new_app
from typevec.support.storage import checksum_of


def create_review_app(
    review: Review, title: str, formats: Sequence[str], access: Access | None = None
) -> ASGIApp:
    """`formats` are the extensions that the table can be exported with."""
    app = new_app("review.html", review.entities, {ChangedElsewhere: 409, OSError: 507})
    path = review.journal.path
    # A page that was left open must not write to another review that has taken the port.
    identity = checksum_of(bytes(path.resolve()))

    def check(asked: str) -> None:
        if asked != identity:
            raise ChangedElsewhere("this address now serves another review; reload the page")

    @app.get("/about")
    def about() -> Json:
        return {"review": identity, "input": title, "decisions": str(path), "formats": formats}

    @app.get("/queue")
    def queue(
        view: View = "doubt",
        find: Words = "",
        at: str | None = None,
        step: Annotated[int, Query(ge=-1, le=1)] = 0,
    ) -> Json:
        return review.page(view, find, at, step)

    @app.get("/reasons/{case}")
    def reasons(case: str) -> list[Json]:
        return review.explained(case)

    @app.put("/decisions/{of}/{case}", status_code=204)
    def decide(of: str, case: str, decision: Annotated[dict[str, str | None], Body()]) -> None:
        check(of)
        if "gold" not in decision:
            raise InputError("a decision needs a `gold`: an id, or null for NIL")
        review.decide(case, decision["gold"])

    @app.delete("/decisions/{of}/{case}", status_code=204)
    def undo(of: str, case: str) -> None:
        check(of)
        review.undo(case)

    @app.post("/refit", status_code=204)
    def refit() -> None:
        review.refit(lambda work: threading.Thread(target=work, daemon=True).start())

    @app.get("/export", response_class=Response)
    def export(format: str = formats[0]) -> Response:
        if format not in formats:
            raise InputError(f"this table can be exported as {', '.join(formats)}")
        with tempfile.TemporaryDirectory(prefix="typevec-") as folder:
            review.export(file := Path(folder, f"table.{format}"))
            return Response(file.read_bytes(), media_type="application/octet-stream")

    return Guard(app, access or Access(), Limits())
