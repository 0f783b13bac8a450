"""What a job computes, as a value that can travel to a worker, and the worker that it opens."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow as pa

from typevec.attributes.matches import Listed, listed
from typevec.embedding.encoder import Encoder, ModelOptions
from typevec.files.results import ranked_lists, rounded, shown_fields, with_keys, with_ranks
from typevec.files.rows import Row
from typevec.files.sheets import Sheet, as_single_rows
from typevec.support import storage

if TYPE_CHECKING:
    from typevec.index.index import Index

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Task:
    """`options` are the command's own. `index` is a folder, and `index_key` tells its content.

    `encoder` is that of `models`, where this process has loaded it already.
    """

    command: Literal["embed", "search", "link"]
    models: ModelOptions = field(default_factory=ModelOptions)
    options: Mapping[str, Any] = field(default_factory=dict)
    index: str | None = None
    index_key: str | None = None
    encoder: Encoder | None = field(default=None, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"encoder": None}

    def on(self, **changes: Any) -> "Task":
        """The same task with other model options, such as another device."""
        return replace(self, models=replace(self.models, **changes), encoder=None)

    def open(self) -> "Worker":
        index = None
        if self.index is not None:
            from typevec.index.index import Index

            index = Index.load(self.index)
        encoder = self.encoder or self.models.load(index, quiet=True)
        log.info("Running on %s", encoder.where)
        return Worker(self, encoder, index)


class Worker:
    """Turns valid rows into tables of results."""

    def __init__(self, task: Task, encoder: Encoder, index: "Index | None" = None) -> None:
        self.task, self.encoder, self.index = task, encoder, index
        self.linker = None
        if task.command == "link":
            from typevec.linking.linker import Linker

            self.linker = Linker(encoder, index, **task.options)

    def settings(self) -> dict[str, Any]:
        """All that decides the results of a row, by the name that a user knows it by."""
        encoder, task = self.encoder, self.task
        decisions = task.options.get("decisions")
        rules = encoder.rules and [asdict(rule) for rule in encoder.rules.rules]
        return {
            "command": task.command,
            "model": [encoder.origin.model, encoder.origin.entity_model],
            "kind of device": encoder.mentions.device.kind,
            "precision": encoder.precision,
            "mask": encoder.mask and storage.checksum_of(repr(encoder.mask).encode()),
            "rules": storage.checksum_of(repr(rules).encode()) if rules else None,
            "knowledge base": task.index_key
            or (None if self.index is None else self.index.revision),
            "ranker": self.linker and self.linker.ranker.key,
            "--top-k": encoder.top_k,
            "--overlap": encoder.model.spec.overlap,
            **as_flags(task.options),
            **({"--decisions": decisions.key} if decisions is not None else {}),
        }

    def check(self, row: Row | Sheet) -> None:
        if self.linker:
            self.linker.check(row)

    def tables(
        self, rows: Iterable[Row | Sheet], kept: Mapping[str, pa.DataType]
    ) -> Iterator[pa.Table]:
        """At least one table, so that an empty input still gives its columns."""
        if self.linker:
            return self.linker.link_rows(rows, kept)
        rows = as_single_rows(rows)
        if self.index is not None:
            return searched(self.encoder, self.index, rows, kept, **self.task.options)
        return self.encoder.embed_rows(rows, kept, **self.task.options)


def as_flags(values: Mapping[str, Any]) -> dict[str, Any]:
    """Settings under the names that they have on the command line."""
    return {f"--{name.replace('_', '-')}": value for name, value in values.items()}


def searched(
    encoder: Encoder,
    index: "Index",
    rows: Iterable[Row],
    kept: Mapping[str, pa.DataType],
    top: int = 10,
    exact: bool = False,
    type: str | None = None,
    show: Listed = None,
) -> Iterator[pa.Table]:
    """What `typevec search` writes, a chunk at a time."""
    catalogue = index.catalogue
    index.check_attributes(listed(show))
    for chunk, vectors in encoder.row_vectors(rows):
        found, cosines = index.nearest(
            catalogue, index.queries(vectors), top, exact, type, encoder.device
        )
        fields = {
            "entity": catalogue.label_column(found.ravel(), "id"),
            "entity_name": catalogue.label_column(found.ravel(), "name"),
            **shown_fields(listed(show), partial(catalogue.attribute, rows=found.ravel())),
            "cosine": pa.array(rounded(np.minimum(cosines.ravel(), 1))),
        }
        owner = np.repeat(np.arange(len(found)), found.shape[1])
        table = pa.table({"neighbors": ranked_lists(owner, len(found), fields)})
        yield with_keys(chunk, with_ranks(table, found.shape[1]), kept)
