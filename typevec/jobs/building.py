"""Building an index as a job: the entities are embedded into shards, which resume, then indexed."""

import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from typevec.embedding.encoder import ModelOptions
from typevec.errors import FormatError, InputError, KnowledgeBaseError
from typevec.files.source import ReadOptions, Source
from typevec.index import store
from typevec.index.index import Index, for_bare_names
from typevec.index.segment import TEXT_ROWS
from typevec.jobs.bulk import JobOptions, Report, Status, run_job
from typevec.jobs.streaming import counting, rejecting
from typevec.jobs.task import Task
from typevec.linking.linker import Linker
from typevec.support import storage

log = logging.getLogger(__name__)

_WORTH_AN_INDEX, _LISTED = 10_000, 40


def build_index(
    source: Source,
    folder: Path,
    models: ModelOptions,
    options: JobOptions,
    *,
    vectors: Path | None = None,
    exact: bool = False,
    report: Report = lambda status: None,
) -> Status:
    store.check_place(folder)
    status, shards = Status(), None
    skip = (lambda bad: None) if options.rejects else None
    # The last entity is asked for, so that bad rows are met now and not after hours of embedding.
    if vectors is None and not source.is_stream and deque(source.entities(skip), 1):
        vectors = shards = folder.resolve().with_name(f".{folder.resolve().name}.job")
        status = run_job(
            Task("embed", models), source, shards, options, sharded=True, report=report
        )
    # With vectors at hand no graph runs, so this machine needs no GPU.
    encoder = (replace(models, device="cpu", precision="auto") if vectors else models).load(
        quiet=True
    )
    status.where = status.where or ("cpu" if vectors else encoder.where)
    progress = None if shards else counting(status, report)
    status.rejects = 0
    with rejecting(options.rejects, status) as reject:
        entities = source.entities(reject)
        index = Index.build(
            entities, encoder, folder=folder, vectors=vectors, exact=exact, progress=progress
        )
    _describe_attributes(index)
    if shards:
        storage.remove(shards)
    return status


def _describe_attributes(index: Index) -> None:
    catalogue = index.catalogue
    if names := [*catalogue.attributes]:
        more = f" and {len(names) - _LISTED:,} more" * (len(names) > _LISTED)
        log.info(
            "Kept as attributes: %s%s; --leave-out drops any", ", ".join(names[:_LISTED]), more
        )
    if "popularity" not in names:
        return
    if count := int((catalogue.column("prominence", catalogue.living_rows()) > 0).sum()):
        log.info(
            "popularity is a prior among namesakes, for the %s entities with one", f"{count:,}"
        )
    else:
        log.info("popularity holds no numbers from 0 up, so it is only an attribute")


@dataclass(frozen=True)
class KnowledgeBase:
    """An index's folder, or entities and how to read them."""

    path: Path
    reading: ReadOptions = field(default_factory=ReadOptions)

    @property
    def is_index(self) -> bool:
        return storage.manifest_path(self.path, "index").exists()


@contextmanager
def linking_task(
    kb: KnowledgeBase | None,
    models: ModelOptions,
    parent: Path | None = None,
    needs_types: Callable[[], bool] = lambda: True,
) -> Iterator[Task]:
    """A task with the index of `kb`. For entities, that is a temporary one in `parent`."""
    if kb is None or kb.is_index:
        yield Task("link", models, index=str(kb.path.resolve()) if kb else None)
        return
    if any(kb.path.glob("segment-*")):
        raise FormatError(f"{kb.path}: this index is damaged or unfinished (it has no manifest)")
    encoder = replace(models, device=models.device.partition(",")[0]).load(quiet=True)
    build: Any = partial(Index.build, progress=_advise) if needs_types() else for_bare_names
    with storage.throwaway(parent) as folder:
        try:
            source = Source(kb.path, "entities", kb.reading)
            key = source.checksum()
            if kb.reading != ReadOptions():
                key += storage.checksum_of(repr(kb.reading).encode())
            size = len(build(source.entities(), encoder, folder=folder))
        except InputError as error:
            raise KnowledgeBaseError(*error.args) from None
        if not size:
            raise InputError(f"{kb.path} holds no entities")
        yield Task("link", models, {}, str(folder), key, encoder)


@contextmanager
def open_linker(kb: KnowledgeBase | None, models: ModelOptions, **options: Any) -> Iterator[Linker]:
    with linking_task(kb, models) as task:
        linker = replace(task, options=options).open().linker
        assert linker
        yield linker


def _advise(done: int, total: int) -> None:
    if total > _WORTH_AN_INDEX and done <= TEXT_ROWS:
        log.warning(
            "Embedding %d entities; `typevec index build` would keep them for next time", total
        )
