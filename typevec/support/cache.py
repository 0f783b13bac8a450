"""The cache, whose entries are checked on every use and made again if they are damaged."""

import json
import logging
import os
from collections.abc import Callable
from pathlib import Path

import platformdirs

from typevec.errors import TypevecError
from typevec.support import storage

log = logging.getLogger(__name__)

_CHECKSUMS = "checksums.json"


def cache_folder() -> Path:
    """Where graphs are kept between runs. Anything in it can be made again."""
    return Path(os.environ.get("TYPEVEC_CACHE") or platformdirs.user_cache_path("typevec"))


def cached(name: str, fill: Callable[[Path], object]) -> Path:
    """A folder of the cache. If it is missing or damaged, `fill` is given an empty one first."""
    folder = cache_folder() / name
    if is_intact(folder):
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with storage.locked(folder.with_name(f".{folder.name}.lock"), folder):
            if not is_intact(folder):  # another process may have made it meanwhile
                if (folder / _CHECKSUMS).exists():
                    log.warning("%s is damaged, and is made again", folder)
                storage.remove(folder)
                with storage.atomic(folder) as scratch:
                    scratch.mkdir()
                    fill(scratch)
                    seal(scratch)
    except OSError as error:
        raise TypevecError(
            f"{folder} could not be written ({error}); set TYPEVEC_CACHE to another folder"
        ) from error
    return folder


def seal(folder: Path) -> None:
    """Record the checksums of a finished folder's files."""
    checksums = {file.name: storage.checksum(file) for file in folder.iterdir() if file.is_file()}
    (folder / _CHECKSUMS).write_text(json.dumps(checksums))


def is_intact(folder: Path) -> bool:
    try:
        checksums = dict(json.loads((folder / _CHECKSUMS).read_bytes()))
        return all(storage.checksum(folder / name) == own for name, own in checksums.items())
    except (OSError, ValueError, TypeError):
        return False
