"""`serve` and `review`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from typevec.cli import display, options

if TYPE_CHECKING:
    from typevec.embedding.encoder import ModelOptions
    from typevec.files.source import ReadOptions
    from typevec.jobs.building import KnowledgeBase
    from typevec.server.guard import Access


@dataclass(frozen=True)
class _Address:
    host: str
    port: int
    api_key: str | None
    allow_origin: tuple[str, ...] = ()

    @contextmanager
    def bound(self, command: str) -> Iterator[tuple["Access", Callable[[Any], None]]]:
        """Who may ask, and what runs an app. A port in use is told before any model loads."""
        import socket

        from typevec.support.extras import need

        libraries = ("uvicorn", "fastapi", "prometheus_client")
        uvicorn, *_ = (need(name, "serve", f"`{command}`") for name in libraries)
        from typevec.server.guard import Access, is_loopback

        if not self.api_key and not is_loopback(self.host):
            raise click.UsageError(
                f"other machines could reach {self.host or 'that host'}; set TYPEVEC_API_KEY"
            )
        host, origins = self.host, [origin.rstrip("/") for origin in self.allow_origin]
        family, shown = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)

        def run(app: Any) -> None:
            click.echo(f"Serving on http://{shown}:{listener.getsockname()[1]}", err=True)
            # A small request needs the interpreter hundreds of times, and a large one may hold it.
            sys.setswitchinterval(0.0002)
            # No access log: an address may hold a user's text or key.
            config = uvicorn.Config(app, log_level="warning", access_log=False, server_header=False)
            uvicorn.Server(config).run([listener])

        with socket.create_server((host, self.port), family=family, backlog=2048) as listener:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            yield Access(self.api_key, is_loopback(host), origins), run


def _address_options(port: int, **more: options.Decorator) -> options.Decorator:
    return options.bundle(
        "address",
        _Address,
        host=click.option(
            "--host", default="127.0.0.1", help="Any address but loopback needs an API key."
        ),
        port=click.option("--port", type=click.IntRange(0, 65535), default=port),
        api_key=click.option(
            "--api-key",
            envvar="TYPEVEC_API_KEY",
            help="Or set TYPEVEC_API_KEY, which `ps` does not show.",
        ),
        **more,
    )


@click.command(context_settings={"show_default": True})
@options.kb_option
@_address_options(
    8000,
    allow_origin=click.option(
        "--allow-origin", multiple=True, metavar="URL", help="A site whose pages may ask."
    ),
)
@click.option("--max-body", type=options.COUNT, default=4 << 20, help="Bytes in a request.")
@click.option("--max-requests", type=options.COUNT, default=256, help="Requests in hand at once.")
@click.option("--max-queue", type=options.COUNT, default=10_000, help="Mentions in hand at once.")
@options.match_options
@options.show_option
@options.decisions_option
@options.model_options("mask", "rules")
def serve(
    kb: "KnowledgeBase | None",
    address: _Address,
    max_body: int,
    max_requests: int,
    max_queue: int,
    matching: dict[str, Any],
    show: str | None,
    decisions: Path | None,
    models: "ModelOptions",
) -> None:
    """Serve /embed, /search, /link, /reconcile, and an explorer page."""
    from typevec.jobs.building import open_linker

    with address.bound("serve") as (access, run):
        from typevec.server.app import create_app
        from typevec.server.guard import Limits

        # The linker outlives a temporary index, which it has mapped.
        with open_linker(
            kb, models, show=show, decisions=options.read_decisions(decisions), **matching
        ) as linker:
            app = create_app(linker, access, Limits(max_body, max_requests, max_queue))
        run(app)


def _decisions_file(ctx: click.Context, param: click.Parameter, given: Path | None) -> Path | None:
    """The default is set here, so that it is checked like any other path that is written."""
    if ctx.resilient_parsing:
        return given
    source = Path(ctx.params["input"]).expanduser()
    if given is None:
        if not source.is_file() and not source.is_dir():
            raise click.UsageError(f"{source} is no file or folder, so give --decisions FILE")
        source = source.resolve() if source.is_dir() else source
        return source.with_name(f"{_stem(source)}.decisions.jsonl")
    if source.is_dir() and given.expanduser().resolve().is_relative_to(source.resolve()):
        raise click.UsageError(f"{source} is the input, and would hold {given}; put that elsewhere")
    return given.expanduser()


def _stem(path: Path) -> str:
    from typevec.files.formats import split_extension

    is_compressed = split_extension(path)[1]
    return path.name if path.is_dir() else Path(path.stem).stem if is_compressed else path.stem


@click.command(context_settings={"show_default": True})
@click.argument("input", type=options.SOURCE, is_eager=True)
@options.kb_option
@click.option(
    "--decisions",
    type=options.WRITTEN,
    callback=_decisions_file,
    metavar="FILE",
    help="The JSON Lines file that keeps them. Default: INPUT.decisions.jsonl.",
)
@options.match_options
@options.show_option
@options.type_option
@_address_options(8001)
@options.model_options("mask", "rules")
@options.read_options(keep=True)
def review(
    input: str,
    kb: "KnowledgeBase | None",
    decisions: Path,
    matching: dict[str, Any],
    address: _Address,
    models: "ModelOptions",
    reading: "ReadOptions",
    **linking: Any,
) -> None:
    """Check links on a page, the most doubtful first, and keep the decisions."""
    from typevec.jobs.building import open_linker
    from typevec.jobs.bulk import Status
    from typevec.review.journal import Journal
    from typevec.review.queue import Review
    from typevec.review.rows import open_input

    if kb is None:
        raise click.UsageError("give --kb, an index or a file of entities")
    with address.bound("review") as (access, run):
        from typevec.server.reviewing import create_review_app

        columns = options.matched_columns(matching)
        source, formats = open_input(input, reading, columns)
        journal = Journal(decisions, columns, reading)
        with (
            open_linker(kb, models, **matching, **linking) as linker,
            display.progress("link") as report,
        ):
            queue = Review(
                linker,
                source.rows(check=linker.check),
                journal,
                source.kept,
                lambda done: report(Status(done, fraction=source.fraction)),
            )
        counts = "{rows:,} rows, of which {rows_decided:,} are decided".format(**queue.progress())
        click.echo(display.printable(f"{counts}. Decisions go to {decisions}"), err=True)
        run(create_review_app(queue, Path(input).name, formats, access))


COMMANDS = (serve, review)
