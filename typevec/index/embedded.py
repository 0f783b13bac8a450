"""Vectors that `embed` has already written, handed out in step with their entities."""

import logging
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from typevec.embedding.encoder import Encoder
from typevec.errors import InputError
from typevec.index.sparse import normalise, pair_cosines
from typevec.records import Entity, text_checksum
from typevec.support import storage
from typevec.vectors import TEXT_CHECKSUM, TypeVectors, shard_files

log = logging.getLogger(__name__)

_SAMPLED = 100  # one entity in so many, after the first batch
_SAME_COSINE = 0.93  # another device or precision stays above it


class Embedded:
    """`sample` has no rows, and says what made the vectors."""

    def __init__(self, path: Path, encoder: Encoder) -> None:
        self._path, self._encoder, self._taken = path, encoder, 0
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
        vectors = TypeVectors.from_arrow(rows)
        for at in self._stale(rows, vectors, text)[:1].tolist():
            raise InputError(
                f"{self._path} has a vector of another description of {text['id'][at].as_py()!r}; "
                "embed the entities again"
            )
        self._taken += len(text)
        return vectors

    def _stale(self, rows: pa.Table, vectors: TypeVectors, text: pa.RecordBatch) -> np.ndarray:
        """The places of the entities whose text is not the one that was embedded."""
        texts = list(zip(text["name"].to_pylist(), text["description"].to_pylist(), strict=True))
        if TEXT_CHECKSUM in rows.column_names:
            checksums = [text_checksum(*own) for own in texts]
            return np.flatnonzero(rows[TEXT_CHECKSUM].to_numpy() != checksums)
        if not self._taken:
            log.warning(
                "%s does not record its entities' text, so a sample is embedded again to check it",
                self._path,
            )
        sample = np.arange(0, len(texts), _SAMPLED if self._taken else 1)
        stored = normalise(vectors[sample], None)[0]
        entities = [Entity(*texts[at]) for at in sample]
        fresh = normalise(self._encoder.embed(entities, top_k=self.top_k), None)[0]
        places = np.arange(len(sample))
        return sample[pair_cosines(fresh, places, stored, places) < _SAME_COSINE]

    def finish(self) -> None:
        if len(self._waiting) or any(len(batch) for batch in self._batches):
            raise InputError(f"{self._path} has more vectors than there are entities")

    def _read(self, file: Path) -> Iterator[pa.RecordBatch]:
        with storage.reading(file, "file of vectors"):
            parquet = storage.open_parquet(file)
            own = TypeVectors.from_arrow(parquet.schema_arrow.empty_table())
            width = int(parquet.schema_arrow.metadata.get(b"ranks", 0))
            if (own.origin, own.types, width) != (
                self.sample.origin,
                self.sample.types,
                self.top_k,
            ):
                raise InputError(f"{file} was made by another model, or with other options")
            yield from parquet.iter_batches(8192)
