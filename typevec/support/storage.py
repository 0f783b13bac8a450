"""Atomic writes, and the versioned manifest that every stored folder has."""

import errno
import hashlib
import json
import logging
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

import xxhash

from typevec.errors import FormatError, InputError, TypevecError

log = logging.getLogger(__name__)

StrPath = str | os.PathLike[str]
_NO_ROOM = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)
_THROWAWAY: set[Path] = set()


def flush(path: Path) -> None:
    """Force a file, or a folder and all in it, onto the disk."""
    if path.is_dir():
        for child in path.iterdir():
            flush(child)
    _sync(path)


def _sync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():  # Windows cannot open a folder
        return
    if any(map(path.is_relative_to, [*_THROWAWAY])):
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def atomic(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path for a file or folder, which becomes `path` if the block succeeds.

    A file replaces a file. A folder replaces nothing but an empty folder.
    """
    target = Path(path).resolve()
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise InputError(f"{path} is not a regular file; leave out -o to write to standard output")
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
    try:
        yield scratch
        if target.exists():
            shutil.copymode(target, scratch)
        flush(scratch)
        os.replace(scratch, target)
        _sync(target.parent)
    except OSError as error:
        if error.errno in _NO_ROOM and error.filename is None:
            error.filename = str(path)
        raise
    finally:
        remove(scratch)


@contextmanager
def throwaway(parent: Path | None = None) -> Iterator[Path]:
    """A temporary folder. Nothing in it needs to survive a crash, so no write waits for the disk."""
    with tempfile.TemporaryDirectory(prefix=".typevec-", dir=parent) as name:
        _THROWAWAY.add(folder := Path(name).resolve())
        try:
            yield folder
        finally:
            _THROWAWAY.remove(folder)


def is_writable(folder: Path) -> bool:
    """A folder that is marked read-only is not, even for the superuser."""
    return os.access(folder, os.W_OK) and bool(folder.stat().st_mode & 0o222)


def refuse_existing(folder: Path) -> None:
    """For what takes long to make, or what an index may depend on."""
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} exists; delete it, or choose another place")


def write_manifest(folder: Path, kind: str, version: int, fields: dict[str, Any]) -> None:
    """Write `typevec-<kind>.json`, atomically."""
    manifest = {"format_version": version, **fields}
    with atomic(manifest_path(folder, kind)) as scratch:
        scratch.write_text(json.dumps(manifest, indent=1) + "\n", encoding="utf-8")


def manifest_path(folder: Path, kind: str) -> Path:
    return folder / f"typevec-{kind}.json"


def read_manifest(folder: Path, kind: str, version: int) -> dict[str, Any]:
    """Return the fields of a folder's manifest, refusing a foreign, damaged or newer one."""
    path = manifest_path(folder, kind)
    if not folder.exists():
        raise FormatError(f"{folder}: no such {kind}")
    if not path.is_file():
        raise FormatError(f"{folder} is not a typevec {kind}: it has no {path.name}")
    with reading(folder, kind):
        fields: dict[str, Any] = dict(json.loads(path.read_bytes()))
        found = fields.pop("format_version")
        if found > version:
            raise FormatError(
                f"{folder} was written by a newer typevec ({kind} format {found}; "
                f"this one reads up to {version}): upgrade typevec"
            )
    return fields


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Report a failure to read our own files as damage."""
    try:
        yield
    except (TypevecError, MemoryError, PermissionError):
        raise
    except Exception as error:  # each library has its own class, and some use Exception itself
        cause = f"{type(error).__name__}: {error}"
        raise FormatError(f"{path}: this {kind} is damaged ({cause})") from error


@contextmanager
def locked(path: Path, what: Path, wait: bool = True) -> Iterator[None]:
    """Hold a lock that the system frees if we die. A thread that has it may take it again."""
    from filelock import FileLock, Timeout

    lock = FileLock(path.resolve(), is_singleton=True)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        if not wait:
            raise TypevecError(f"another process is writing to {what}") from None
        log.warning("Waiting for another writer of %s", what)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def start_npy(file: IO[bytes], dtype: Any, *shape: int) -> None:
    """Write a `.npy` file's header. It is padded, so that one for more rows can replace it."""
    from numpy.lib.format import write_array_header_1_0

    file.seek(0)
    write_array_header_1_0(file, {"descr": dtype, "fortran_order": False, "shape": shape})


def save_array(path: Path, array: Any) -> None:
    """As `numpy.save`, whose own writes do not say that the disk is full."""
    with path.open("wb") as file:
        start_npy(file, array.dtype.descr if array.dtype.names else array.dtype.str, *array.shape)
        file.write(array.ravel().view("u1").data)


def open_parquet(file: Any, **options: Any) -> Any:
    """A Parquet file that is read in bounded memory, with each page's checksum checked."""
    import pyarrow.parquet as pq

    return pq.ParquetFile(
        file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True, **options
    )


def checksum(path: Path) -> str:
    """Of a file's content, to notice damage or change."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, cast(Any, xxhash.xxh3_64)).hexdigest()


def checksum_of(content: Any) -> str:
    return xxhash.xxh3_64_hexdigest(content)
