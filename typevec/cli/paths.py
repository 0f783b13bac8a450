"""The one check of every path that a command writes against every path that it reads."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import permutations
from pathlib import Path
from typing import IO, Any

import click

from typevec.errors import InputError


class Written(click.Path):
    """The type of a parameter that is written. Any other `click.Path` is read."""


def _named(ctx: click.Context) -> tuple[list[Path], list[Path]]:
    """The paths that a command reads, and those that it writes."""
    read: list[Path] = []
    written: list[Path] = []
    for param in ctx.command.params:
        value = ctx.params.get(param.name or "")
        if isinstance(param.type, click.Path):
            values = value if isinstance(value, tuple) else [value]
            paths = (Path(own).expanduser() for own in values if own and str(own) != "-")
            (written if isinstance(param.type, Written) else read).extend(paths)
    return read, written


def may_read_parquet(ctx: click.Context) -> bool:
    from typevec.files.formats import split_extension
    from typevec.model.folder import NAMED

    def may_hold_it(path: Path) -> bool:
        if path.is_file():
            return split_extension(path)[0] == "parquet"
        return not (_holds(path, "index") or _holds(path, "model") or str(path) in NAMED)

    formats = [value for name, value in ctx.params.items() if name.endswith("format")]
    return "parquet" in formats or any(map(may_hold_it, _named(ctx)[0]))


def check(ctx: click.Context) -> None:
    """Refuse a command that would destroy one of its inputs, another output, an index or a model."""
    read, written = _named(ctx)
    for first, second in permutations(written, 2):
        if second.resolve().is_relative_to(first.resolve()) or _identity(first) == _identity(
            second
        ):
            raise InputError(f"{first} and {second} are both written; give each a place of its own")
    for output in written:
        _refuse_stored(output)
    shards = str(ctx.params.get("output") or "")
    for folder in read if shards.endswith(("/", os.sep)) else ():
        if Path(shards).resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{folder} is an input, and would hold {shards}; put that elsewhere")
    targets = {_identity(path): str(path) for path in written if path.is_file()}
    targets |= dict.fromkeys(_redirected(sys.stdout), "standard output")
    for name, identity in _inputs(read) if targets else ():
        if identity in targets:
            raise InputError(
                f"{name} is an input, and writing {targets[identity]} would replace it"
            )


def _inputs(paths: list[Path]) -> Iterator[tuple[object, object]]:
    from typevec.files.source import expand

    yield from (("standard input", identity) for identity in _redirected(sys.stdin))
    for path in paths:
        if not _holds(path, "index") and not _holds(path, "model"):
            with suppress(InputError):  # a hub name, or a slip that the command will report
                yield from ((file, _identity(file)) for file in expand(path, "any"))


def _refuse_stored(output: Path) -> None:
    """Whether or not the command names that index or model: an index names a model by itself."""
    target = output.resolve()
    for folder in target.parents:
        part = target.relative_to(folder).parts[0]
        if _holds(folder, "index") and part.startswith(("typevec-", "segment-", ".lock")):
            raise InputError(f"{output} is a part of the index {folder}; choose another place")
        if _holds(folder, "model") and (target.exists() or part.startswith("typevec-")):
            raise InputError(f"{output} is a part of the model {folder}; choose another place")


def _holds(folder: Path, kind: str) -> bool:
    return os.path.exists(folder / f"typevec-{kind}.json")


def _identity(path: Path) -> object:
    """The same for all the names of one file."""
    try:
        found = path.stat()
    except OSError:
        return path.resolve()
    return found.st_dev, found.st_ino


def _redirected(stream: IO[Any] | None) -> list[object]:
    with suppress(OSError, ValueError):
        if stream and stat.S_ISREG((found := os.fstat(stream.fileno())).st_mode):
            return [(found.st_dev, found.st_ino)]
    return []
