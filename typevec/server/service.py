"""What the server computes, apart from HTTP."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import pyarrow as pa
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from typevec.attributes.matches import Listed, listed, matches_of
from typevec.embedding.encoder import Encoder
from typevec.errors import InputError
from typevec.files.rows import Row, RowParser
from typevec.jobs.task import searched
from typevec.linking.linker import Linker
from typevec.model.rules import Rules
from typevec.records import spelling
from typevec.review.entities import Entities
from typevec.server.batcher import Batcher, Json

T = TypeVar("T")

LARGE_BODY = 16_384  # bytes
_BATCHES = {"cpu": 128, "cuda": 4096, "tensorrt": 4096}  # mentions
_MANY_RULES = 100


@dataclass(frozen=True)
class Ask:
    """A command with its options, and with any rules that hold for this request alone."""

    command: Literal["embed", "search", "link"]
    options: tuple[tuple[str, Any], ...] = ()
    rules: Rules | None = None


async def in_background(is_large: bool, work: Callable[..., T], *arguments: Any) -> T:
    """Large work leaves the event loop, which answers every other request."""
    return await asyncio.to_thread(work, *arguments) if is_large else work(*arguments)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "typevec_requests", "Requests", ["path", "status"], registry=registry
        )
        self.seconds = Histogram(
            "typevec_request_seconds", "Time to answer", ["path"], registry=registry
        )
        self.queue = Gauge(
            "typevec_queued_mentions", "Accepted and not yet answered", registry=registry
        )
        sizes = [1 << power for power in range(13)]
        self.batches = Histogram(
            "typevec_batch_mentions", "A batch's size", buckets=sizes, registry=registry
        )


class Service:
    def __init__(self, linker: Linker, capacity: int) -> None:
        self.linker, self.metrics = linker, Metrics()
        self.entities = Entities(linker.index, listed(linker.options.show))
        linker.encoder.notices.quiet = True
        size = _BATCHES[linker.encoder.mentions.device.kind]
        self.batcher = Batcher(
            linker.encoder, self._compute, size, capacity, self.metrics.batches.observe
        )
        self.metrics.queue.set_function(lambda: self.batcher.load)
        # So that the first caller does not pay for the session.
        linker.link(
            [{"mention": "typevec", "candidates": None if linker.has_index else []}], explain=True
        )

    def shown(self, asked: Listed) -> tuple[str, ...]:
        """The attributes to return: those that the linker shows, or fewer."""
        allowed = listed(self.linker.options.show)
        for name in listed(asked):
            if spelling(name) not in map(spelling, allowed):
                raise InputError(f"this server does not show {name!r}; start it with --show")
        return allowed if asked is None else listed(asked)

    def matched(self, match: Listed, require: Listed) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """A request's columns, or else the linker's own.

        A match tells of an attribute's value, so a request may name only those that were opened.
        """
        own = self.linker.options
        if match is None and require is None:
            return listed(own.match), listed(own.require)
        for wanted in matches_of(match, require) if self.linker.has_index else ():
            if spelling(wanted.attribute) not in self.attributes:
                raise InputError(
                    f"this server does not match on {wanted.attribute!r}; "
                    "start it with that attribute in --show or --match"
                )
        return listed(match), listed(require)

    @property
    def attributes(self) -> list[str]:
        """Those that a request may match on, as `spelling` gives them."""
        own = self.linker.options
        names = (*listed(own.show), *(match.attribute for match in own.matches))
        return [*dict.fromkeys(map(spelling, names))]

    def types(self, words: str, most: int) -> list[str]:
        """The types that hold these words, and that no mask drops. Short ones come first."""
        encoder, words = self.linker.encoder, words.strip().lower()
        names = encoder.mask.weights if encoder.mask else encoder.types
        found = [name for name in names if words in name.lower()]
        return sorted(found, key=lambda own: (not own.lower().startswith(words), len(own)))[:most]

    def parse(self, command: str, values: object) -> list[Row]:
        """Errors count rows from 0."""
        if not isinstance(values, list):
            raise InputError("the body must be a JSON list of rows")
        if command == "search" and not self.linker.has_index:
            raise InputError("this server has no knowledge base; start it with --kb")
        parser, rows = RowParser("link" if command == "link" else "embed"), []
        for number, cells in enumerate(values):
            try:
                rows.append(parser(cells, number))
                if command == "link":
                    self.linker.check(rows[-1])
            except InputError as error:
                raise InputError(f"row {number}: {error}") from None
        return rows

    async def answer(self, ask: Ask, rows: Sequence[Row]) -> list[Json]:
        with self.batcher.admitting(rows):
            options = dict(ask.options)  # and two callers' documents may have one id
            slow = (
                options.get("exact")
                or options.get("by_document")
                or len(ask.rules or ()) > _MANY_RULES
            )
            return await self.batcher.run(ask, rows, slow)

    def _compute(
        self, encoder: Encoder, ask: Ask, rows: Sequence[Row], kept: dict[str, pa.DataType]
    ) -> Iterator[pa.Table]:
        linker, options = self.linker.with_encoder(encoder), dict(ask.options)
        if ask.rules:
            own = linker.encoder.rules
            linker = linker.with_rules(own + ask.rules if own else ask.rules)
        if ask.command == "link":
            return linker.link_rows(rows, kept, **options)
        if ask.command == "search":
            return searched(linker.encoder, linker.index, rows, kept, **options)
        return linker.encoder.embed_rows(rows, kept, **options)
