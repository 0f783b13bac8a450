"""The command line. Commands import what they need as they run, so that each starts quickly."""

import logging
import os
import sys
from typing import Any

import click

from typevec import __version__
from typevec.cli import benchmarking, evaluating, indexes, models, runs, serving, training
from typevec.cli.display import printable
from typevec.errors import TypevecError
from typevec.support.processes import collect_seldom


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # the reader, such as `head`, has all that it wants
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except (TypevecError, OSError) as error:
            raise click.ClickException(printable(str(error), keep="\n")) from error


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr)  # a progress bar replaces stderr


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Interpretable entity embeddings, and an entity linker that explains itself."""
    collect_seldom()
    log = logging.getLogger("typevec")
    log.setLevel(logging.INFO)
    log.handlers = [_Messages()]


for _command in (
    *runs.COMMANDS,
    *indexes.COMMANDS,
    *evaluating.COMMANDS,
    *models.COMMANDS,
    *benchmarking.COMMANDS,
    *training.COMMANDS,
    *serving.COMMANDS,
):
    main.add_command(_command)
