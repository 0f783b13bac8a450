"""What a job computes, as a value that can travel to a worker, and the worker that it opens."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow as pa

from typevec import storage
from typevec.encoder import Encoder, ModelOptions
from typevec.files.memory import row_chunks
from typevec.files.results import ranked_lists, rounded, with_keys, with_ranks
from typevec.files.rows import Row

if TYPE_CHECKING:
    from typevec.index.index import Index


@dataclass(frozen=True)
class Task:
    """`options` are the command's own. `index` is a folder, and `index_key` tells its content."""

    command: Literal["embed", "search", "link"]
    models: ModelOptions = field(default_factory=ModelOptions)
    options: Mapping[str, Any] = field(default_factory=dict)
    index: str | None = None
    index_key: str | None = None

    def on(self, **changes: Any) -> "Task":
        """The same task with other model options, such as another device."""
        return replace(self, models=replace(self.models, **changes))

    def open(self) -> "Worker":
        index = None
        if self.index is not None:
            from typevec.index.index import Index

            index = Index.load(self.index)
        return Worker(self, self.models.load(index), index)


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
            "--top-k": encoder.top_k,
            **{f"--{name.replace('_', '-')}": value for name, value in task.options.items()},
        }

    def check(self, row: Row) -> None:
        if self.linker:
            self.linker.check(row)

    def tables(self, rows: Iterable[Row], kept: Mapping[str, pa.DataType]) -> Iterator[pa.Table]:
        """At least one table, so that an empty input still gives its columns."""
        if self.linker:
            return self.linker.link_rows(rows, kept)
        return self._embed(rows, kept)

    def _embed(self, rows: Iterable[Row], kept: Mapping[str, pa.DataType]) -> Iterator[pa.Table]:
        encoder, options = self.encoder, self.task.options
        chunks = row_chunks(rows, encoder.rows_at_once())
        tagged = ((chunk, [item for row in chunk for item in row.items]) for chunk in chunks)
        least = options.get("min_probability", 0)
        for chunk, vectors in encoder.pipeline(tagged, min_probability=least):
            if self.task.command == "embed":
                results = with_ranks(vectors.to_arrow(), encoder.width())
            else:
                assert self.index is not None
                results = neighbors(self.index, vectors, encoder.device, **options)
            yield with_keys(chunk, results, kept)


def neighbors(
    index: "Index",
    vectors: Any,
    device: str,
    top: int = 10,
    exact: bool = False,
    type: str | None = None,
) -> pa.Table:
    catalogue = index.catalogue
    rows, cosines = index.nearest(catalogue, index.queries(vectors), top, exact, type, device)
    fields = {
        "entity": pa.array(catalogue.labels(rows.ravel(), "id"), pa.string()),
        "entity_name": pa.array(catalogue.labels(rows.ravel(), "name"), pa.string()),
        "cosine": pa.array(rounded(np.minimum(cosines.ravel(), 1))),
    }
    owner = np.repeat(np.arange(len(rows)), rows.shape[1])
    table = pa.table({"neighbors": ranked_lists(owner, len(rows), fields)})
    return with_ranks(table, rows.shape[1])
