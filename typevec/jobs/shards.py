"""A job's folder of shards, and the one function that makes a shard.

A shard's file is the record that it is finished, and its metadata the record of the job, so that a
finished folder holds nothing but Parquet.
"""

import json
import logging
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from typevec.errors import FormatError, InputError, ModelError
from typevec.files.results import to_json
from typevec.files.rows import RowParser
from typevec.files.source import Record, Source, valid_sheets
from typevec.files.writers import write_tables
from typevec.jobs.task import Task, Worker
from typevec.support import storage
from typevec.support.chunks import chunks
from typevec.vectors import TEXT_CHECKSUM, UNFINISHED

log = logging.getLogger(__name__)

FORMAT_VERSION = 2  # it covers where `Shards` cuts; 1 has another linker, and no TEXT_CHECKSUM
_FIRST_SHARD = 2048  # shards double from here, so that a short job can resume and spread too
_LONGEST_RUN = 300_000  # of rows with one text, past which they are cut all the same
_ROW_GROUP_BYTES = 16 << 20


@dataclass(frozen=True)
class Shard:
    """`span` is the share of the input that it covers. A finished one has no `records`."""

    number: int
    span: float
    records: list[Record] | None


@dataclass(frozen=True)
class Shards:
    """An input, cut the same way every time into one or more shards. No document is split."""

    source: Source
    size: int
    finished: frozenset[int]

    def __iter__(self) -> Iterator[Shard]:
        source, start = self.source, 0.0
        sizes = (min(self.size, _FIRST_SHARD << min(number, 30)) for number in count())
        cut = chunks(source.records(), lambda r: source.parser.peek(r.cells), sizes, _LONGEST_RUN)
        for number, records in enumerate(cut):
            yield Shard(
                number, source.fraction - start, None if number in self.finished else records
            )
            start = source.fraction


@dataclass(frozen=True)
class ShardFolder:
    path: Path

    @property
    def work(self) -> Path:
        """There until the last shard is, with the lock and each shard's rejects."""
        return self.path / UNFINISHED

    def file(self, number: int) -> Path:
        return self.path / f"part-{number:08d}.parquet"

    def rejects(self, number: int) -> Path:
        return self.work / f"rejects-{number:08d}.jsonl"

    def finished(self) -> list[int]:
        return sorted(int(file.stem[5:]) for file in self.path.glob(f"part-{'[0-9]' * 8}.parquet"))

    def job(self) -> dict[str, Any] | None:
        """The job that its shards belong to, if it has any. Anything else in it is an error."""
        shards = [self.file(number) for number in self.finished()]
        ours = {*shards, self.work}
        if other := [f for f in self.path.glob("[!.]*") if f not in ours]:
            raise InputError(
                f"{self.path} holds {other[0].name}; shards need a folder of their own"
            )
        if not shards:
            return None
        for file in shards:  # each records the job, so one that is whole will do
            try:
                with storage.reading(file, "shard"):
                    metadata = pq.read_schema(file).metadata or {}
                break
            except FormatError:
                if file == shards[-1]:
                    raise
        if b"job" not in metadata:
            raise InputError(f"{self.path} holds Parquet files that no typevec job wrote")
        job: dict[str, Any] = json.loads(metadata[b"job"])
        if job["format_version"] > FORMAT_VERSION:
            raise FormatError(f"{self.path} was written by a newer typevec: upgrade typevec")
        return job

    def clear(self, shards: bool) -> None:
        """Delete half-written files and, if asked, the shards too."""
        stale = [*self.path.glob(".part-*.partial"), *self.work.glob(".*.partial")]
        if shards:
            stale += [*map(self.file, self.finished()), *self.work.glob("rejects-*")]
        for file in stale:
            file.unlink(missing_ok=True)

    def tables(self) -> Iterator[pa.Table]:
        for file in map(self.file, self.finished()):
            with storage.reading(file, "shard"), storage.open_parquet(file) as shard:
                metadata = {k: v for k, v in shard.schema_arrow.metadata.items() if k != b"job"}
                for group in range(shard.num_row_groups):
                    yield shard.read_row_group(group).replace_schema_metadata(metadata)

    def drop_damaged(self) -> None:
        """Delete the shards that do not read back, so that they are made again."""
        for file in map(self.file, self.finished()):
            try:
                with storage.reading(file, "shard"), storage.open_parquet(file) as shard:
                    deque(shard.iter_batches(), 0)
            except FormatError as error:
                log.warning("%s; it is made again", error)
                self.work.mkdir(exist_ok=True)
                file.unlink()

    def gather_rejects(self, path: Path) -> int:
        files = [file for n in self.finished() if (file := self.rejects(n)).exists()]
        if not files:
            return 0
        with storage.atomic(path) as scratch, scratch.open("wb") as whole:
            for file in files:
                with file.open("rb") as part:
                    shutil.copyfileobj(part, whole)
        with path.open("rb") as whole:
            return sum(1 for _ in whole)


@dataclass(frozen=True)
class Plan:
    """All that a worker needs besides a shard. `settings` are those that its models must show."""

    task: Task
    settings: Mapping[str, Any]
    job: Mapping[str, Any]
    folder: ShardFolder
    parser: RowParser
    kept: Mapping[str, pa.DataType]
    skip_bad: bool

    def open(self, **placement: Any) -> Worker:
        worker = self.task.on(**placement).open()
        if other := differences(self.settings, worker.settings()):
            raise ModelError(f"a worker has another {', '.join(other)} than the job")
        return worker


def differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    return [name for name in {**first, **second} if first.get(name) != second.get(name)]


def run_shard(
    worker: Worker, plan: Plan, shard: Shard, on_rows: Callable[[int], None] = lambda rows: None
) -> None:
    """Check, compute and write one shard. Doing so twice, even at once, does no harm."""
    rejects: list[bytes] = []
    reject = (lambda bad: rejects.append(to_json(bad) + b"\n")) if plan.skip_bad else None
    rows = [*valid_sheets(shard.records or (), plan.parser, reject, worker.check)]
    if rejects:  # first, since the shard's own file says that all is done
        with storage.atomic(plan.folder.rejects(shard.number)) as scratch:
            scratch.write_bytes(b"".join(rejects))

    def row_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        waiting: list[pa.Table] = []
        for table in tables:
            on_rows(len(table))
            if plan.job["format_version"] == 1:  # all of a job's shards have the same columns
                table = table.select([name for name in table.column_names if name != TEXT_CHECKSUM])
            if sum(t.nbytes for t in waiting) > _ROW_GROUP_BYTES:
                yield pa.concat_tables(waiting)
                waiting.clear()
            metadata = {**table.schema.metadata, "job": json.dumps(plan.job)}
            waiting.append(table.replace_schema_metadata(metadata))
        yield pa.concat_tables(waiting)

    write_tables(plan.folder.file(shard.number), row_groups(worker.tables(rows, plan.kept)))
