"""An index's folder. Its manifest names the segments, so replacing that one file commits a change."""

import json
import math
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from typevec.errors import FormatError, InputError
from typevec.index.segment import About, Segment
from typevec.model.masks import Mask
from typevec.support import storage
from typevec.vectors import Origin

FORMAT_VERSION = 2
_CHECKING_SECONDS = 1.0  # on opening; a block that is left is checked when it is first read
_LOCK = ".lock"
_OURS = ("segment-", ".segment-", "labels-", ".labels-", ".typevec-index.json.")


@dataclass(frozen=True)
class Calibration:
    """The linker's `weights`, and the labelled rows that they were fitted on, as JSON Lines."""

    weights: dict[str, Any]
    labels: bytes = b""

    @cached_property
    def file(self) -> str | None:
        return f"labels-{storage.checksum_of(self.labels)}.jsonl" if self.labels else None


@dataclass(frozen=True)
class Header:
    """What holds for a whole index.

    `model` and `entity_model` say where its models were, and `origin` what they must be.
    The last of the `calibrations` is in force, and the others are there to go back to.
    """

    origin: Origin
    model: str | None
    entity_model: str | None
    top_k: int
    exact: bool
    types: tuple[str, ...]
    mask: Mask | None
    calibrations: tuple[Calibration, ...] = ()


@dataclass(frozen=True)
class Part:
    """A segment, and the sorted rows that have been removed from it."""

    segment: Segment
    dead: np.ndarray

    def __len__(self) -> int:
        return len(self.segment) - len(self.dead)

    @property
    def has_dead_names(self) -> bool:
        """Whether it still holds the text of an entity that was removed."""
        return len(self.dead) > self.segment.about.purged


def read(folder: Path, thorough: bool = False) -> tuple[str, Header, list[Part]]:
    """The revision, header and parts. A writer may commit meanwhile, and then we start again."""
    while True:
        fields = storage.read_manifest(folder, "index", FORMAT_VERSION)
        try:
            with storage.reading(folder, "index"):
                return _open(folder, dict(fields), thorough)
        except FormatError:
            if revision_of(folder) == fields.get("revision"):
                raise


def revision_of(folder: Path) -> str | None:
    if not storage.manifest_path(folder, "index").exists():
        return None
    return storage.read_manifest(folder, "index", FORMAT_VERSION).get("revision")


def describe(folder: Path) -> str | None:
    """In words, what would be lost if the index there were replaced."""
    if not storage.manifest_path(folder, "index").exists():
        return None
    try:
        with storage.reading(folder, "index"):
            fields = storage.read_manifest(folder, "index", FORMAT_VERSION)
            size = sum(entry["rows"] - len(entry["removed"]) for entry in fields["segments"])
            calibration = " and a calibration" * bool(
                fields.get("calibrations") or fields.get("scoring")
            )
    except FormatError:
        return "entities that this typevec cannot read"
    return f"{size:,} entities{calibration}" if size else None


def _open(folder: Path, fields: dict[str, Any], thorough: bool) -> tuple[str, Header, list[Part]]:
    if fields.pop("checksum") != _checksum(fields):
        raise ValueError("its manifest has changed")
    revision, entries = fields.pop("revision"), fields.pop("segments")
    if "scoring" in fields:
        _from_first_format(fields, entries)
    mask = fields["mask"] and Mask(fields["mask"])
    rebuilt: dict[str, Any] = {
        "origin": Origin(**fields["origin"]),
        "types": tuple(fields["types"]),
        "mask": mask,
        "calibrations": tuple(_calibration(folder, **entry) for entry in fields["calibrations"]),
    }
    header = Header(**fields | rebuilt)
    dead = [np.array(entry.pop("removed"), np.int64) for entry in entries]
    abouts = [About.from_json(entry) for entry in entries]
    segments = [Segment(folder, about, len(header.types)) for about in abouts]
    until = math.inf if thorough else time.monotonic() + _CHECKING_SECONDS
    for segment in segments:
        segment.check(until)
    return revision, header, [Part(*part) for part in zip(segments, dead, strict=True)]


def _calibration(folder: Path, weights: dict[str, Any], labels: str | None) -> Calibration:
    found = Calibration(weights, (folder / Path(labels).name).read_bytes() if labels else b"")
    if found.file != labels:
        raise ValueError(f"{labels} has changed")
    return found


def _from_first_format(fields: dict[str, Any], entries: list[dict[str, Any]]) -> None:
    """Change a manifest's fields to today's. Its segments' names must then be indexed anew."""
    rows, described, counted = (
        sum(e[n] for e in entries) for n in ("rows", "described", "counted")
    )
    kind = "counted" if 20 * counted > rows else "described" if 2 * described > rows else "names"
    scoring = fields.pop("scoring")
    weights = scoring and {
        "first format": {kind if k == "found" else k: own for k, own in scoring.items()}
    }
    fields["calibrations"] = [{"weights": weights, "labels": None}] if weights else []
    for entry in entries:
        del entry["described"], entry["counted"]
        entry |= {"identity": entry["name"], "purged": 0, "wording_gain": None}


def check_place(folder: Path) -> None:
    """An index goes to a folder that is new, empty or an index."""
    if folder.is_file() or (
        folder.exists()
        and not storage.manifest_path(folder, "index").exists()
        and any(not child.name.startswith((_LOCK, *_OURS)) for child in folder.iterdir())
    ):
        raise InputError(f"{folder} exists and is not an index; choose another place")


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Hold an index's lock. Other writers wait."""
    check_place(folder)
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    with storage.locked(folder / _LOCK, folder):
        try:
            yield
        except BaseException:
            if is_new and not storage.manifest_path(folder, "index").exists():
                storage.remove(folder)
            raise


def commit(folder: Path, header: Header, parts: Sequence[Part]) -> str:
    """Make a folder, whose lock is held, hold this index. Returns the new revision."""
    for segment in (part.segment for part in parts):
        if (folder / segment.about.name).exists():
            storage.flush(folder / segment.about.name)
        else:
            segment.copy_to(folder)
    for calibration in header.calibrations:
        if calibration.file:
            with storage.atomic(folder / calibration.file) as scratch:
                scratch.write_bytes(calibration.labels)
    fields = {
        "revision": secrets.token_hex(8),
        "segments": [{**p.segment.about.to_json(), "removed": p.dead.tolist()} for p in parts],
        **vars(header),
        "origin": asdict(header.origin),
        "mask": header.mask and header.mask.weights,
        "calibrations": [{"weights": c.weights, "labels": c.file} for c in header.calibrations],
    }
    storage.write_manifest(
        folder, "index", FORMAT_VERSION, {"checksum": _checksum(fields), **fields}
    )
    sweep(folder)
    return str(fields["revision"])


def sweep(folder: Path) -> None:
    """With the lock held, delete the segments and labels that the manifest does not name."""
    named = set()
    if storage.manifest_path(folder, "index").exists():
        fields = storage.read_manifest(folder, "index", FORMAT_VERSION)
        named = {entry["name"] for entry in fields["segments"]}
        named |= {entry["labels"] for entry in fields.get("calibrations", ())}
    for child in folder.iterdir():
        if child.name.startswith(_OURS) and child.name not in named:
            storage.remove(child)


def _checksum(fields: dict[str, Any]) -> str:
    return storage.checksum_of(json.dumps(fields).encode())
