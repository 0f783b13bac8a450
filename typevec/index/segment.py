"""A segment: some entities and all that finds them, in a folder that never changes once written."""

import logging
import secrets
import threading
from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import faiss
import marisa_trie
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from typevec.errors import FormatError, InputError
from typevec.index.candidates import Candidates, Settings
from typevec.index.names import Names, spelling_hash, write_names
from typevec.index.sparse import UnitVectors
from typevec.names.keywords import description_keywords
from typevec.records import Entity
from typevec.support import storage
from typevec.support.arrays import mapped
from typevec.vectors import widen

log = logging.getLogger(__name__)

EXACT_UP_TO = 20_000
TEXT_ROWS = 2048  # a row group: what is read to get one description

TEXT = pa.schema(
    {
        "id": pa.string(),
        "name": pa.string(),
        "description": pa.string(),
        "aliases": pa.map_(pa.string(), pa.float64()),
    }
)
_LABELS = pa.schema({"id": pa.large_string(), "name": pa.large_string()})
_TELLING = 50  # characters, from which two entities with one description are duplicates
_FAISS = "candidates.faiss"

Block = tuple[UnitVectors, np.ndarray]  # some vectors, and their lengths before normalising


@dataclass(frozen=True)
class About:
    """A segment's entry in the manifest. `files` has each file's size and checksum."""

    name: str
    rows: int
    described: int
    counted: int
    search: Settings | None
    files: dict[str, tuple[int, str]]

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "About":
        if not (fields["name"].startswith("segment-") and fields["name"][8:].isalnum()):
            raise ValueError(f"{fields['name']!r} is no segment's name")
        if any(Path(name).name != name for name in fields["files"]):
            raise ValueError("a segment's file lies outside its folder")
        return cls(**{**fields, "search": fields["search"] and Settings(**fields["search"])})

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def bytes(self) -> int:
        return sum(size for size, _ in self.files.values())


class Segment:
    """Maps every file as it opens, so that it outlives a writer's deleting them."""

    def __init__(self, parent: Path, about: About, types: int) -> None:
        self.about = about
        self.folder = folder = parent / about.name
        for name, (size, _) in about.files.items():
            if (found := (folder / name).stat().st_size) != size:
                raise ValueError(f"{about.name}/{name} has {found:,} bytes, not {size:,}")
        self._files = {
            name: pa.memory_map(str(folder / name)).read_buffer() for name in about.files
        }
        self.vectors = _stored_vectors(folder, types)
        self.lengths = mapped(folder / "lengths.npy")
        self.description_keys = mapped(folder / "description_keys.npy")
        self.keywords = mapped(folder / "keywords.npy")
        self.labels = pa.ipc.open_file(self._files["labels.arrow"]).get_batch(0)
        self.names = Names(folder)
        self._ids = marisa_trie.Trie().mmap(str(folder / "ids.marisa"))
        self._id_rows = mapped(folder / "id_rows.npy")
        self._basis = mapped(folder / "basis.npy") if about.search else None
        self._candidates: Candidates | None = None
        self._text_footer: pq.FileMetaData | None = None
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return self.about.rows

    def row_of(self, entity_id: str) -> int:
        """-1 for an id that is not here."""
        key = self._ids.get(entity_id)
        return -1 if key is None else int(self._id_rows[key])

    @property
    def candidates(self) -> Candidates:
        assert self._basis is not None
        with self._lock, storage.reading(self.folder.parent, "index"):
            if self._candidates is None:
                if storage.checksum_of(self._files[_FAISS]) != self.about.files[_FAISS][1]:
                    raise ValueError(f"{self.about.name}/{_FAISS} has changed")
                reader = faiss.PyCallbackIOReader(pa.BufferReader(self._files[_FAISS]).read)
                self._candidates = Candidates(self.vectors, self._basis, faiss.read_index(reader))
            return self._candidates

    def text(self) -> Iterator[pa.RecordBatch]:
        return _read_text(self._text_file())

    def entities(self, rows: np.ndarray) -> list[Entity]:
        file = self._text_file()
        found: dict[int, Entity] = {}
        for group in np.unique(rows // TEXT_ROWS).tolist():
            own = rows[rows // TEXT_ROWS == group]
            text = file.read_row_group(group, use_threads=False).take(own % TEXT_ROWS)
            found.update(zip(own.tolist(), from_text(text), strict=True))
        return [found[row] for row in rows.tolist()]

    def _text_file(self) -> pq.ParquetFile:
        source = pa.BufferReader(self._files["entities.parquet"])
        file = pq.ParquetFile(source, metadata=self._text_footer)
        self._text_footer = file.metadata
        return file

    def copy_to(self, parent: Path) -> None:
        with storage.atomic(parent / self.about.name) as folder:
            folder.mkdir()
            for name, content in self._files.items():
                (folder / name).write_bytes(content)


def verify(parent: Path, about: About) -> None:
    for name, (_, checksum) in about.files.items():
        if storage.checksum(parent / about.name / name) != checksum:
            raise FormatError(f"{parent}: this index is damaged ({about.name}/{name} has changed)")


def write_segment(
    parent: Path,
    text: Iterable[pa.RecordBatch],
    embed: Callable[[int, Iterator[pa.RecordBatch]], Iterable[Block]],
    shape: tuple[int, int],
    exact: bool,
) -> Segment:
    """Store some text, and then the vectors that `embed` gives for its size and batches.

    `shape` is the number of types in all and in a row. All the text is read before any is
    embedded, so that a bad row is met early.
    """
    folder = parent / f"segment-{secrets.token_hex(8)}"
    folder.mkdir()
    rows, described = _write_text(folder, text)

    def stored_text() -> Iterator[pa.RecordBatch]:
        return _read_text(pq.ParquetFile(folder / "entities.parquet", pre_buffer=False))

    _write_vectors(folder, embed(rows, stored_text()), rows, *shape)
    if rows > EXACT_UP_TO:
        log.info("Indexing the names and vectors of %s entities", f"{rows:,}")
    named = (
        zip(b["name"].to_pylist(), b["aliases"].to_pylist(), strict=True) for b in stored_text()
    )
    write_names(folder, chain.from_iterable(named))
    settings = None
    if rows > EXACT_UP_TO and not exact:
        candidates = Candidates.build(_stored_vectors(folder, shape[0]))
        settings = candidates.tune()
        candidates.save(folder / _FAISS, folder / "basis.npy")
    counted = int(np.count_nonzero(mapped(folder / "popularity.npy")))
    files = {f.name: (f.stat().st_size, storage.checksum(f)) for f in sorted(folder.iterdir())}
    return Segment(parent, About(folder.name, rows, described, counted, settings, files), shape[0])


def to_text(entities: list[Entity]) -> pa.RecordBatch:
    columns = [[getattr(entity, name) for entity in entities] for name in TEXT.names]
    try:
        return pa.record_batch(columns, TEXT)
    except UnicodeEncodeError as error:
        raise InputError(f"{error.object!r:.80} holds half of a surrogate pair") from None


def from_text(text: pa.RecordBatch | pa.Table) -> Iterator[Entity]:
    columns = (text[name].to_pylist() for name in TEXT.names)
    for entity_id, name, description, aliases in zip(*columns, strict=True):
        yield Entity(name, description, id=entity_id, aliases=dict(aliases))


def _read_text(file: pq.ParquetFile) -> Iterator[pa.RecordBatch]:
    for group in range(file.num_row_groups):
        yield from file.read_row_group(group, use_threads=False).to_batches()


def _write_text(folder: Path, text: Iterable[pa.RecordBatch]) -> tuple[int, int]:
    labels, words, described, keys, waiting = [], [], 0, array("I"), TEXT.empty_table()
    with pq.ParquetWriter(folder / "entities.parquet", TEXT, compression="zstd") as writer:
        for batch in text:
            labels.append(batch.select(_LABELS.names).cast(_LABELS))
            descriptions = batch["description"].to_pylist()
            words.append(description_keywords(batch["name"].to_pylist(), descriptions))
            described += sum(map(bool, descriptions))
            keys.extend(spelling_hash(d.lower()) if len(d) >= _TELLING else 0 for d in descriptions)
            waiting = pa.concat_tables([waiting, pa.Table.from_batches([batch]).cast(TEXT)])
            while len(waiting) >= TEXT_ROWS:
                writer.write_table(waiting.slice(0, TEXT_ROWS))
                waiting = waiting.slice(TEXT_ROWS)
        if len(waiting):
            writer.write_table(waiting)
    np.save(folder / "description_keys.npy", np.array(keys, np.uint32))
    np.save(folder / "keywords.npy", np.concatenate(words))
    whole = pa.concat_batches(labels)
    with pa.ipc.new_file(str(folder / "labels.arrow"), _LABELS) as file:
        file.write_batch(whole)
    ids = whole["id"].to_pylist()
    trie = marisa_trie.Trie(ids)
    (folder / "ids.marisa").write_bytes(trie.tobytes())
    key_ids = np.fromiter(map(trie.key_id, ids), np.int64, len(ids))
    np.save(folder / "id_rows.npy", np.argsort(key_ids).astype(np.uint32))
    return len(ids), described


def _write_vectors(folder: Path, blocks: Iterable[Block], rows: int, types: int, k: int) -> None:
    id_type = "<u2" if types <= 1 << 16 else "<i4"
    with (
        (folder / "type_ids.npy").open("wb") as ids,
        (folder / "values.npy").open("wb") as values,
        (folder / "lengths.npy").open("wb") as lengths,
    ):
        storage.start_npy(ids, id_type, rows, k)
        storage.start_npy(values, "<f4", rows, k)
        storage.start_npy(lengths, "<f4", rows)
        for vectors, own_lengths in blocks:
            ids.write(widen(vectors.ids, k).astype(id_type).tobytes())
            values.write(widen(vectors.values, k).astype("<f4").tobytes())
            lengths.write(own_lengths.astype("<f4").tobytes())


def _stored_vectors(folder: Path, types: int) -> UnitVectors:
    return UnitVectors(mapped(folder / "type_ids.npy"), mapped(folder / "values.npy"), types)
