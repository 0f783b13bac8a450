"""The command line. Commands import what they need as they run, so that each starts quickly."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from typevec import __version__
from typevec.cli import (
    benchmarking,
    clustering,
    evaluating,
    indexes,
    models,
    options,
    runs,
    serving,
    training,
)
from typevec.cli.display import printable
from typevec.errors import KnowledgeBaseError, TypevecError
from typevec.support.processes import claim_process, collect_seldom


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _cleaning_up_on_signals():
                return super().invoke(ctx)
        except BrokenPipeError:  # the reader, such as `head`, has all that it wants
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except (TypevecError, OSError) as error:
            message = str(error)
            if isinstance(error, KnowledgeBaseError):
                message = options.with_kb_flags(message)
            raise click.ClickException(printable(message, keep="\n")) from error


@contextmanager
def _cleaning_up_on_signals() -> Iterator[None]:
    """By default these end Python at once, which would leave temporary files behind."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    numbers *= threading.current_thread() is threading.main_thread()
    for number in numbers:
        signal.signal(number, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


class _Messages(logging.Handler):
    """Says each thing once, though an input is opened several times."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._said:
            self._said.add(message)
            print(printable(message), file=sys.stderr)  # a progress bar replaces stderr


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Interpretable entity embeddings, and an entity linker that explains itself."""
    claim_process()
    collect_seldom()
    log = logging.getLogger("typevec")
    log.setLevel(logging.INFO)
    log.handlers = [_Messages()]


for _command in (
    *runs.COMMANDS,
    *clustering.COMMANDS,
    *indexes.COMMANDS,
    *evaluating.COMMANDS,
    *models.COMMANDS,
    *benchmarking.COMMANDS,
    *training.COMMANDS,
    *serving.COMMANDS,
):
    main.add_command(options.guarded(_command))
