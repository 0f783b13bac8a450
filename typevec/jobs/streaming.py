"""A run that writes as it goes, with no shards: to standard output, or to a dense array."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from typevec.files.results import to_json
from typevec.files.rows import Row
from typevec.files.source import Reject, Source
from typevec.files.writers import write_dense
from typevec.jobs.bulk import Report, Status
from typevec.jobs.task import Worker
from typevec.support import storage

log = logging.getLogger(__name__)


@contextmanager
def rejecting(path: Path | None, status: Status) -> Iterator[Reject | None]:
    """Write and count bad rows. The file is made only if there is one, however the run ends."""
    stack = ExitStack()
    files: list[IO[bytes]] = []

    def reject(bad: dict[str, object]) -> None:
        assert path is not None
        if not files:
            files.append(stack.enter_context(stack.enter_context(storage.atomic(path)).open("wb")))
        files[0].write(to_json(bad) + b"\n")
        status.rejects += 1

    try:
        yield None if path is None else reject
    except BaseException:
        if files:
            log.warning("The %d bad rows so far are in %s", status.rejects, path)
        raise
    finally:
        stack.close()


def stream_tables(
    worker: Worker, source: Source, reject: Reject | None, status: Status, report: Report
) -> Iterator[pa.Table]:
    rows = source.sheets(reject, worker.check)
    for table in worker.tables(rows, source.kept):
        status.rows, status.fraction = status.rows + len(table), source.fraction
        status.tally(table)
        report(status)
        yield table


def embed_dense(
    worker: Worker,
    source: Source,
    path: Path,
    reject: Reject | None,
    status: Status,
    report: Report,
) -> None:
    def chunks() -> Iterator[np.ndarray]:
        for chunk in worker.encoder.stream_dense(source.rows(reject)):
            chunk[chunk < worker.task.options.get("min_probability", 0)] = 0
            status.rows, status.fraction = status.rows + len(chunk), source.fraction
            status.disk = (
                int(status.rows * chunk[0].nbytes / status.fraction) if status.fraction else None
            )
            report(status)
            yield chunk

    write_dense(path, chunks(), len(worker.encoder.types))


def counting(status: Status, report: Report) -> Callable[[int, int], None]:
    """Reports an index's progress as a job's."""

    def progress(done: int, total: int) -> None:
        status.rows, status.fraction = done, done / total
        report(status)

    return progress


@contextmanager
def checked_rows(
    source: Source, rejects: Path | None, check: Callable[[Row], object]
) -> Iterator[Iterator[Row]]:
    """The rows that `check` lets through, for a command that has no closing line of its own."""
    status = Status()
    with rejecting(rejects, status) as reject:
        yield source.rows(reject, check)
    if status.rejects:
        log.warning("%d bad rows were skipped; they are in %s", status.rejects, rejects)
