"""A job from an input to a file or a folder. If it is cut short, the same call resumes it."""

import glob
import logging
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from typevec.errors import InputError, TypevecError
from typevec.files.source import Source
from typevec.files.writers import output_format, write_tables
from typevec.jobs.executors import JobRunner, LocalRunner
from typevec.jobs.shards import FORMAT_VERSION, Plan, Shard, ShardFolder, Shards, differences
from typevec.jobs.task import Task, as_flags
from typevec.records import SURE
from typevec.support import storage

log = logging.getLogger(__name__)

_SHARD_SIZES = {"cpu": 32_768, "cuda": 262_144, "tensorrt": 262_144}
_SAMPLE_ROWS = 512
_LEAST_ROWS_TO_JUDGE = 1000


@dataclass(frozen=True)
class JobOptions:
    """`rejects` is where bad rows go; without it they stop the job."""

    workers: int | None = None
    ray: str | None = None
    rejects: Path | None = None
    restart: bool = False
    shard_size: int | None = None


@dataclass
class Status:
    """`fraction` is of the input, and `disk` what the whole output is likely to take, in bytes."""

    rows: int = 0
    resumed_rows: int = 0
    rejects: int = 0
    fraction: float = 0.0
    disk: int | None = None
    where: str = ""
    started: float = field(default_factory=time.monotonic)
    answers: Counter[str] = field(default_factory=Counter)

    def tally(self, table: pa.Table) -> None:
        """Count the links, if that is what it holds."""
        if "entity" in table.column_names and "type_ids" not in table.column_names:
            named, linked = (len(table) - table[name].null_count for name in ("mention", "entity"))
            self.answers.update(linked=linked, NIL=named - linked)
            if "confidence" in table.column_names:
                self.answers["doubtful"] += pc.sum(pc.less(table["confidence"], SURE)).as_py() or 0

    @property
    def rate(self) -> float:
        return (self.rows - self.resumed_rows) / max(1e-9, time.monotonic() - self.started)


Report = Callable[[Status], None]


def run_job(
    task: Task,
    source: Source,
    output: Path,
    options: JobOptions,
    *,
    sharded: bool,
    report: Report = lambda status: None,
) -> Status:
    """A single file is put together from shards, in a hidden folder beside it, at the end."""
    if sharded and output.is_file():
        raise InputError(f"{output} is a file, and shards need a folder")
    if not sharded:
        output_format(output)
    output = output.resolve()
    folder = ShardFolder(output if sharded else output.with_name(f".{output.name}.job"))
    was_finished = folder.job() is not None and not folder.work.exists()
    with _working_in(folder, was_finished, keep=sharded):
        earlier = None if options.restart else folder.job()
        runner = _runner(task, options)
        plan, where = _plan(task, source, folder, options, runner, earlier, output)
        folder.clear(
            shards=earlier is None or earlier["format_version"] != plan.job["format_version"]
        )
        folder.drop_damaged()
        shards = Shards(source, plan.job["shard_size"], frozenset(folder.finished()))
        tracker = _Tracker(folder, shards.finished, None if sharded else output, where, report)
        for shard in runner.run(plan, shards, tracker.add_rows):
            tracker.finish(shard)
        if options.rejects and not (earlier and was_finished):
            tracker.status.rejects = folder.gather_rejects(options.rejects)
            if not tracker.status.rejects and options.rejects.resolve() == rejects_beside(output):
                options.rejects.unlink(missing_ok=True)  # an earlier run's
        if not sharded:
            for stale in output.parent.glob(f".{glob.escape(output.name)}.*.partial"):
                stale.unlink()
            write_tables(output, folder.tables())
    return tracker.status


def rejects_beside(output: Path) -> Path:
    """Where an output's bad rows go by default."""
    return output.with_name(f"{output.name}.rejects.jsonl")


@contextmanager
def _working_in(folder: ShardFolder, was_finished: bool, keep: bool) -> Iterator[None]:
    """Hold the job's lock. Afterwards, leave only what a rerun can use."""
    existed = folder.path.exists()
    folder.work.mkdir(parents=True, exist_ok=True)
    with storage.locked(folder.work / "lock", wait=False, what=folder.path):
        before = [folder.file(n).stat().st_mtime_ns for n in folder.finished()]
        try:
            yield
        except BaseException:
            folder.clear(shards=False)
            after = [folder.file(n).stat().st_mtime_ns for n in folder.finished()]
            if not after or (was_finished and after == before):
                storage.remove(folder.work if existed and keep else folder.path)
            else:
                log.warning(
                    "%d finished shards are kept; the same command goes on from them", len(after)
                )
            raise
        folder.clear(shards=not keep)  # a worker that was killed may have left half a file
        storage.remove(folder.work if keep else folder.path)


def _runner(task: Task, options: JobOptions) -> JobRunner:
    if options.ray:
        from typevec.jobs.on_ray import RayRunner

        return RayRunner(options.ray, options.workers)
    return LocalRunner(task.models.device.split(","), options.workers)


def _plan(
    task: Task,
    source: Source,
    folder: ShardFolder,
    options: JobOptions,
    runner: JobRunner,
    earlier: dict[str, Any] | None,
    output: Path,
) -> tuple[Plan, str]:
    if options.ray and source.is_stream:
        raise InputError("a Ray cluster cannot read standard input; give it files")
    if earlier:  # what `auto` chose then, it chooses now
        then = earlier["settings"]
        then.setdefault("--overlap", "long")  # release 0.1.0 had no other
        task = task.on(overlap=task.models.overlap or then["--overlap"])
        if task.models.device == "auto":
            task = task.on(device=then["kind of device"])
        if task.models.precision == "auto" and then["precision"] == "fp32":
            task = task.on(precision="fp32")
    own, where = runner.describe(task)
    reading = as_flags(asdict(source.options))
    settings = orjson.loads(orjson.dumps({**own, "input": source.checksum(), **reading}))
    size = (
        options.shard_size
        or (earlier or {}).get("shard_size")
        or _SHARD_SIZES[own["kind of device"]]
    )
    version = earlier["format_version"] if earlier else FORMAT_VERSION
    changed = differences(earlier["settings"], settings) if earlier else []
    by_upgrade = {"ranker", "knowledge base"} & {*changed}
    if version < FORMAT_VERSION and (by_upgrade or source.kept):
        changed = [name for name in changed if name not in by_upgrade]
        log.warning(
            "%s was started by an earlier typevec, whose answers differ; it is redone", output
        )
        version = FORMAT_VERSION
    if earlier:
        changed += ["--shard-size"] * (size != earlier["shard_size"])
        changed += ["--skip-bad"] * (not options.rejects and any(folder.work.glob("rejects-*")))
        if changed:
            raise InputError(
                f"{output} was started with another {', '.join(changed)}. Run the command as it "
                "was, or add --restart to throw that work away, or choose another output"
            )
    job = {"format_version": version, "shard_size": size, "settings": settings}
    plan = Plan(task, own, job, folder, source.parser, source.kept, options.rejects is not None)
    return plan, f"{where} in {own['precision']}"


class _Tracker:
    """Counts rows, and stops a job as soon as it is clear that the disk will not hold it."""

    def __init__(
        self,
        folder: ShardFolder,
        resumed: frozenset[int],
        file: Path | None,
        where: str,
        report: Report,
    ) -> None:
        self.status = Status(where=where)
        self._folder, self._resumed, self._file, self._report = folder, resumed, file, report
        self._running: dict[int, int] = {}
        self._rows = self._bytes = 0
        self._fraction = 0.0
        self._on_disk = sum(folder.file(number).stat().st_size for number in resumed)
        self._file_bytes_a_row: float | None = None
        if resumed:
            log.info("Resuming after %d finished shards", len(resumed))

    def add_rows(self, shard: int, rows: int) -> None:
        self._running[shard] = self._running.get(shard, 0) + rows
        self._update()

    def finish(self, shard: Shard) -> None:
        file = self._folder.file(shard.number)
        with storage.reading(file, "shard"):
            footer = pq.read_metadata(file)
            if "candidates" in (names := footer.schema.to_arrow_schema().names):
                with pq.ParquetFile(file) as stored:
                    self.status.tally(
                        stored.read([*{"mention", "entity", "confidence"} & {*names}])
                    )
        size = file.stat().st_size
        self._running.pop(shard.number, None)
        self._rows += footer.num_rows
        self._bytes += size - footer.serialized_size
        self._fraction += shard.span
        if shard.number in self._resumed:
            self.status.resumed_rows += footer.num_rows
        else:
            self._on_disk += size
        if self._rows >= _LEAST_ROWS_TO_JUDGE and 0 < self._fraction < 0.999:
            self._check_room(file)
        self._update()

    def _check_room(self, shard_file: Path) -> None:
        shards = self._bytes / self._fraction
        whole = self._file_size(shard_file) * self._rows / self._fraction if self._file else 0
        self.status.disk = int(whole or shards)
        needed, free = shards - self._on_disk + whole, shutil.disk_usage(self._folder.path).free
        if needed > 1.1 * free:  # within a tenth, the estimate may be what is wrong
            raise TypevecError(
                f"this job needs about {needed / 1e6:,.0f} MB more on the disk of "
                f"{self._file or self._folder.path}, which has {free / 1e6:,.0f} MB free; make room"
            )

    def _file_size(self, shard_file: Path) -> float:
        """The bytes of a row in the output's format, from a sample."""
        assert self._file is not None
        if output_format(self._file)[0] == "parquet":
            return self._bytes / self._rows
        if self._file_bytes_a_row is None:
            sample = pq.read_table(shard_file).slice(0, _SAMPLE_ROWS)
            write_tables(path := self._folder.work / self._file.name, [sample])
            self._file_bytes_a_row = path.stat().st_size / len(sample) if len(sample) else None
        return self._file_bytes_a_row or 0

    def _update(self) -> None:
        self.status.rows = self._rows + sum(self._running.copy().values())
        self.status.fraction = min(1, self._fraction * self.status.rows / max(1, self._rows))
        self._report(self.status)
