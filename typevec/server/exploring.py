"""The routes that the explorer page uses."""

from dataclasses import asdict, replace
from functools import cache
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import Response

from typevec.errors import InputError
from typevec.files.rows import Row
from typevec.model.rules import Rules
from typevec.review.sample import sample
from typevec.server import schemas
from typevec.server.batcher import Json
from typevec.server.bodies import json_list, parsed
from typevec.server.service import Ask, Service
from typevec.server.web import Top, Words

_TYPES, _RULES_LISTED = 16, 200


def add_routes(app: FastAPI, service: Service) -> None:
    linker = service.linker
    own_rules = linker.encoder.rules or Rules([])

    @app.post("/explore", openapi_extra=schemas.operation(schemas.EXPLORATION, "types"))
    async def explore(request: Request, top: Top = 5) -> Response:
        """One row's explained links with their types, under trial rules."""

        def parse(body: Any) -> tuple[Rules | None, Row]:
            if not isinstance(body, dict) or not isinstance(toml := body.get("rules", ""), str):
                raise InputError(
                    "the body must be an object with a `row`, and perhaps `rules` in TOML"
                )
            command = "link" if linker.has_index else "embed"
            return Rules.parse(toml) or None, service.parse(command, [body.get("row")])[0]

        rules, row = await parsed(request, parse)
        is_plain, links = row.kind == "plain", []
        if linker.has_index:
            options = ("explain", True), ("top", top)
            links = await service.answer(Ask("link", options, rules), [row])
        if is_plain:
            found = links if linker.has_index else await service.answer(Ask("embed"), [row])
            spans = [{"start": own["start"], "end": own["end"]} for own in found]
            (marked,) = service.parse("embed", [{"text": row.text, "mentions": spans}])
            row = replace(marked, id=row.id)
        typed = await service.answer(Ask("embed", (), rules), [row])
        every = own_rules + rules if rules and not links else own_rules
        fired = [[]] * len(typed) if links else every.fired(row.items)
        for own, numbers in zip(typed, fired, strict=True):
            own["types"] = dict([*own["types"].items()][:_TYPES])
            own["rules"] = [every.rules[at].name for at in numbers]
        return await json_list([a | b for a, b in zip(typed, links or typed, strict=True)])

    @cache
    def facts() -> Json:
        return {
            "entities": len(linker.index) if linker.has_index else None,
            "sample": sample(service.entities),
            "rule_count": len(own_rules),
            "rules": [asdict(rule) for rule in own_rules.rules[:_RULES_LISTED]],
        }

    @app.get("/about")
    def about() -> Json:
        """The server's own rules, and a sample row that suits its knowledge base."""
        return facts()

    @app.get("/types")
    def types(q: Words = "", top: Top = 10) -> list[str]:
        """The names of types that hold `q`."""
        return service.types(q, top)
