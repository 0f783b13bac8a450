"""`serve`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from typevec.cli import options

if TYPE_CHECKING:
    from typevec.embedding.encoder import ModelOptions
    from typevec.jobs.building import KnowledgeBase


@click.command(context_settings={"show_default": True})
@options.kb_option
@click.option("--host", default="127.0.0.1", help="Any address but loopback needs an API key.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000)
@click.option(
    "--api-key", envvar="TYPEVEC_API_KEY", help="Or set TYPEVEC_API_KEY, which `ps` does not show."
)
@click.option("--allow-origin", multiple=True, metavar="URL", help="A site whose pages may ask.")
@click.option("--max-body", type=options.COUNT, default=4 << 20, help="Bytes in a request.")
@click.option("--max-requests", type=options.COUNT, default=256, help="Requests in hand at once.")
@click.option("--max-queue", type=options.COUNT, default=10_000, help="Mentions in hand at once.")
@options.match_options
@options.show_option
@options.decisions_option
@options.model_options("mask", "rules")
def serve(
    kb: "KnowledgeBase | None",
    host: str,
    port: int,
    api_key: str | None,
    allow_origin: tuple[str, ...],
    max_body: int,
    max_requests: int,
    max_queue: int,
    matching: dict[str, Any],
    show: str | None,
    decisions: Path | None,
    models: "ModelOptions",
) -> None:
    """Serve /embed, /search, /link, /reconcile, and an explorer page."""
    import socket
    import sys

    from typevec.jobs.building import open_linker
    from typevec.support.extras import need

    uvicorn, *_ = (
        need(name, "serve", "`serve`") for name in ("uvicorn", "fastapi", "prometheus_client")
    )
    from typevec.server.app import create_app
    from typevec.server.guard import Access, Limits, is_loopback

    if not api_key and not is_loopback(host):
        raise click.UsageError(
            f"other machines could reach {host or 'that host'}; set TYPEVEC_API_KEY"
        )
    # Bound before the model loads, so that a port in use is told at once.
    family, shown = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    with socket.create_server((host, port), family=family, backlog=2048) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # The linker outlives a temporary index, which it has mapped.
        with open_linker(
            kb, models, show=show, decisions=options.read_decisions(decisions), **matching
        ) as linker:
            access = Access(
                api_key, is_loopback(host), [origin.rstrip("/") for origin in allow_origin]
            )
            app = create_app(linker, access, Limits(max_body, max_requests, max_queue))
        click.echo(f"Serving on http://{shown}:{listener.getsockname()[1]}", err=True)
        # A small request needs the interpreter hundreds of times, and a large one may hold it.
        sys.setswitchinterval(0.0002)
        # No access log: an address may hold a user's text or key.
        config = uvicorn.Config(app, log_level="warning", access_log=False, server_header=False)
        uvicorn.Server(config).run([listener])


COMMANDS = (serve,)
