"""Vectors that `embed` has already written, handed out in step with their entities."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from typevec.errors import InputError
from typevec.support import storage
from typevec.vectors import TypeVectors, shard_files


class Embedded:
    """`sample` has no rows, and says what made the vectors."""

    def __init__(self, path: Path) -> None:
        self._path = path
        files = shard_files(path)
        with storage.reading(path, "file of vectors"):
            self._waiting = pq.read_schema(files[0]).empty_table()
        self.sample = TypeVectors.from_arrow(self._waiting)
        self.top_k = int(self._waiting.schema.metadata.get(b"ranks", 0))
        if not {"id", "start", "mention"} <= set(self._waiting.column_names):
            raise InputError(f"{path} has no ids; write it with `typevec embed`")
        self._batches = chain.from_iterable(map(self._read, files))

    def take(self, text: pa.RecordBatch) -> TypeVectors:
        """The next vectors, which must be those of these entities."""
        while len(self._waiting) < len(text):
            if (batch := next(self._batches, None)) is None:
                lacking = text["id"][len(self._waiting)].as_py()
                raise InputError(f"{self._path} ends before the vector of {lacking!r}")
            self._waiting = pa.concat_tables([self._waiting, pa.Table.from_batches([batch])])
        rows, self._waiting = self._waiting.slice(0, len(text)), self._waiting.slice(len(text))
        same = pc.and_(pc.equal(rows["id"], text["id"]), pc.equal(rows["mention"], text["name"]))
        if (at := pc.index(pc.and_(same, pc.is_null(rows["start"])), False).as_py()) >= 0:
            raise InputError(
                f"{self._path} has a vector of {rows['id'][at].as_py()!r} where the entity "
                f"{text['id'][at].as_py()!r} comes; embed these same entities, in this order"
            )
        return TypeVectors.from_arrow(rows)

    def finish(self) -> None:
        if len(self._waiting) or any(len(batch) for batch in self._batches):
            raise InputError(f"{self._path} has more vectors than there are entities")

    def _read(self, file: Path) -> Iterator[pa.RecordBatch]:
        with storage.reading(file, "file of vectors"):
            parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            if parquet.schema_arrow.metadata != self._waiting.schema.metadata:
                raise InputError(f"{file} was made by another model, or with other options")
            yield from parquet.iter_batches(8192)
