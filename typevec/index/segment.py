"""A segment: some entities and all that finds them, in a folder that never changes once written."""

import math
import os
import threading
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import marisa_trie
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from typevec.errors import InputError
from typevec.index.candidates import Candidates, Settings
from typevec.index.lexicon import Lexicon
from typevec.index.sparse import UnitVectors
from typevec.index.wording import Wording
from typevec.records import Entity, spelling
from typevec.support import storage
from typevec.support.checked import CheckedFile

TEXT_ROWS = 2048  # a row group: what is read to get one description
TEXT = pa.schema(
    {
        "id": pa.string(),
        "name": pa.string(),
        "description": pa.string(),
        "aliases": pa.map_(pa.string(), pa.float64()),
        "attributes": pa.map_(pa.string(), pa.string()),
    }
)
FAISS = "candidates.faiss"


@dataclass(frozen=True)
class About:
    """A segment's entry in the manifest. `files` has each file's size and checksums.

    `identity` is the name under which its vectors were first written. `purged` is how many rows
    have lost their text. `wording_gain` is None if it has too few synonyms to learn from.
    `attributes` says how many rows have each.
    """

    name: str
    identity: str
    rows: int
    purged: int
    search: Settings | None
    wording_gain: float | None
    files: dict[str, tuple[int, str]]
    attributes: dict[str, int] = field(default_factory=dict)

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
        self.files = {
            name: CheckedFile(parent / about.name / name, size, checksums, f"{parent}: this index")
            for name, (size, checksums) in about.files.items()
        }
        self.lexicon = Lexicon(self.files)
        self._types = types
        self._candidates: Candidates | None = None
        self._text_footer: pq.FileMetaData | None = None
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return self.about.rows

    @property
    def is_outdated(self) -> bool:
        """Whether its names are indexed as in the first format."""
        return "forms.arrow" not in self.files

    def check(self, until: float = math.inf) -> None:
        for file in sorted(self.files.values(), key=lambda file: self.about.files[file.path.name]):
            file.check_all(until)

    def read(self, name: str) -> np.ndarray:
        return self.files[f"{name}.npy"].array

    def take(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Some rows of an array, for which the rest of it is not read."""
        return self.files[f"{name}.npy"].rows[rows]

    def _table(self, name: str) -> pa.RecordBatch:
        return pa.ipc.open_file(self.files[f"{name}.arrow"].content).get_batch(0)

    @cached_property
    def vectors(self) -> UnitVectors:
        ids, values = (self.files[f"{name}.npy"].rows for name in ("type_ids", "values"))
        return UnitVectors(ids, values, self._types)

    @cached_property
    def labels(self) -> pa.RecordBatch:
        return self._table("labels")

    @cached_property
    def forms(self) -> pa.Array:
        return self._table("forms")["forms"]

    def attribute(self, name: str, rows: np.ndarray | None = None) -> pa.Array:
        """However its name is spelt, of all rows or of some. Null where a row lacks it."""
        found = [pa.nulls(len(self) if rows is None else len(rows), pa.large_string())]
        for own in (own for own in self.about.attributes if spelling(own) == spelling(name)):
            maps = self._table("attributes")["attributes"]
            found.append(pc.map_lookup(maps if rows is None else maps.take(rows), own, "first"))
        return pc.coalesce(*found)

    @cached_property
    def _ids(self) -> Any:
        return marisa_trie.Trie().map(self.files["ids.marisa"].content)

    def row_of(self, entity_id: str) -> int:
        """-1 for an id that is not here."""
        key = self._ids.get(entity_id)
        return -1 if key is None else int(self.read("id_rows")[key])

    @cached_property
    def _other_ids(self) -> Any:
        return marisa_trie.RecordTrie("<I").map(self.files["same_as.marisa"].content)

    def rows_also_called(self, entity_id: str) -> list[int]:
        """Those that have this id in `same_as`."""
        found = self._other_ids.get(entity_id, ()) if "same_as.marisa" in self.files else ()
        return [row for (row,) in found]

    @cached_property
    def wording(self) -> Wording | None:
        if "wording_vectors.npy" not in self.files:
            return None
        features, rarities = self.read("wording_features"), self.read("wording_rarities")
        return Wording(features, rarities, self.read("wording_vectors").astype(np.float32))

    @cached_property
    def wording_search(self) -> Any:
        import faiss

        return faiss.deserialize_index(self.read("wording_search"))

    @property
    def candidates(self) -> Candidates:
        import faiss

        with self._lock:
            if self._candidates is None:
                reader = faiss.PyCallbackIOReader(pa.BufferReader(self.files[FAISS].content).read)
                self._candidates = Candidates(
                    self.vectors, self.read("basis"), faiss.read_index(reader)
                )
            return self._candidates

    def text(self) -> Iterator[pa.RecordBatch]:
        return read_text(self._text_file())

    def entities(self, rows: np.ndarray) -> list[Entity]:
        file = self._text_file()
        found: dict[int, Entity] = {}
        for group in np.unique(rows // TEXT_ROWS).tolist():
            own = rows[rows // TEXT_ROWS == group]
            text = _row_group(file, group).take(own % TEXT_ROWS)
            found.update(zip(own.tolist(), from_text(text), strict=True))
        return [found[row] for row in rows.tolist()]

    def _text_file(self) -> pq.ParquetFile:
        source = pa.BufferReader(self.files["entities.parquet"].content)
        file = pq.ParquetFile(source, metadata=self._text_footer)
        self._text_footer = file.metadata
        return file

    def copy_to(self, parent: Path) -> None:
        with storage.atomic(parent / self.about.name) as folder:
            folder.mkdir()
            for name, file in self.files.items():
                (folder / name).write_bytes(file.content)

    def share(self, name: str, folder: Path) -> None:
        """Give another segment one of these files, without a copy where that can be done."""
        try:
            os.link(self.files[name].path, folder / name)
        except OSError:
            (folder / name).write_bytes(self.files[name].content)


def to_text(entities: list[Entity]) -> pa.RecordBatch:
    columns = [[getattr(entity, name) for entity in entities] for name in TEXT.names]
    try:
        return pa.record_batch(columns, TEXT)
    except UnicodeEncodeError as error:
        raise InputError(f"{error.object!r:.80} holds half of a surrogate pair") from None


def from_text(text: pa.RecordBatch | pa.Table) -> Iterator[Entity]:
    columns = (text[name].to_pylist() for name in TEXT.names)
    for entity_id, name, description, aliases, attributes in zip(*columns, strict=True):
        own = dict(attributes) if attributes else None
        yield Entity(name, description, id=entity_id, aliases=dict(aliases), attributes=own)


def read_text(file: pq.ParquetFile) -> Iterator[pa.RecordBatch]:
    for group in range(file.num_row_groups):
        yield from _row_group(file, group).to_batches()


def _row_group(file: pq.ParquetFile, group: int) -> pa.Table:
    text = file.read_row_group(group, use_threads=False)
    if "attributes" in text.column_names:
        return text
    return text.append_column("attributes", pa.array([[]] * len(text), TEXT.types[-1]))  # format 1
