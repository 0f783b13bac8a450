"""Type vectors: each row's most probable types, as arrays."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from typevec.errors import FormatError, InputError
from typevec.support import storage

if TYPE_CHECKING:
    import pyarrow as pa
    from scipy import sparse

FORMAT_VERSION = 1
TEXT_CHECKSUM = "text_checksum"  # the column that tells which text an entity's vector is of
UNFINISHED = "_UNFINISHED"  # marks a folder of shards that lacks some


@dataclass(frozen=True)
class Origin:
    """What made some vectors: the models' fingerprints, and the key of the mask, if any.

    If `model` is a shallow copy, it `stands_for` the model of that fingerprint.
    """

    model: str
    entity_model: str
    mask: str | None = None
    stands_for: str | None = None

    @property
    def family(self) -> str:
        """The same for a model and its shallow copies, whose vectors can be compared."""
        return self.stands_for or self.model


@dataclass(frozen=True, eq=False, repr=False)
class TypeVectors:
    """Plain probabilities, 0 for every type that is not listed.

    `type_ids` (int32) and `probabilities` (float32) are [rows, k], most probable first, and a
    row's unused places have probability 0. A type id is a position in `types`.
    """

    type_ids: np.ndarray
    probabilities: np.ndarray
    types: tuple[str, ...]
    origin: Origin | None = None

    def __len__(self) -> int:
        return len(self.type_ids)

    def __repr__(self) -> str:
        k = self.type_ids.shape[1]
        return f"TypeVectors({len(self):,} rows, {k:,} of {len(self.types):,} types each)"

    def __getitem__(self, rows: int | slice | Sequence[int] | np.ndarray) -> "TypeVectors":
        """Some of the rows."""
        pick: Any = [rows] if isinstance(rows, int | np.integer) else rows
        return replace(self, type_ids=self.type_ids[pick], probabilities=self.probabilities[pick])

    def cut(self, k: int) -> "TypeVectors":
        """Each row's `k` most probable types."""
        return replace(self, type_ids=self.type_ids[:, :k], probabilities=self.probabilities[:, :k])

    def top(self, row: int, k: int = 10) -> list[tuple[str, float]]:
        """One row's `k` most probable types, with their probabilities."""
        pairs = zip(self.type_ids[row, :k], self.probabilities[row, :k].tolist(), strict=True)
        return [(self.types[i], probability) for i, probability in pairs if probability > 0]

    def to_scipy(self) -> "sparse.csr_matrix":
        """A sparse matrix, [rows, types]."""
        from scipy import sparse

        used, bounds = self._ragged()
        parts = (self.probabilities[used], self.type_ids[used], bounds)
        return sparse.csr_matrix(parts, shape=(len(self), len(self.types))).sorted_indices()

    def to_numpy(self) -> np.ndarray:
        """A dense array, float32 [rows, types]."""
        used = self.probabilities > 0
        dense = np.zeros((len(self), len(self.types)), np.float32)
        dense[np.nonzero(used)[0], self.type_ids[used]] = self.probabilities[used]
        return dense

    def to_arrow(self) -> "pa.Table":
        """List columns `type_ids` and `probabilities`, with the type names in the metadata."""
        import pyarrow as pa

        used, bounds = self._ragged()
        columns = {
            "type_ids": pa.ListArray.from_arrays(bounds, self.type_ids[used]),
            "probabilities": pa.ListArray.from_arrays(bounds, self.probabilities[used]),
        }
        about = {"format_version": FORMAT_VERSION, "origin": self.origin and asdict(self.origin)}
        metadata = {"types": _types_to_json(self.types), "typevec": json.dumps(about)}
        return pa.table(columns, metadata=metadata)

    def _ragged(self) -> tuple[np.ndarray, np.ndarray]:
        used = self.probabilities > 0
        return used, np.concatenate([[0], np.cumsum(used.sum(axis=1))])

    @classmethod
    def from_arrow(cls, table: "pa.Table") -> "TypeVectors":
        metadata = table.schema.metadata or {}
        if b"typevec" not in metadata or "type_ids" not in table.column_names:
            raise FormatError("this table does not hold type vectors; `typevec embed` writes them")
        about = json.loads(metadata[b"typevec"])
        if about["format_version"] > FORMAT_VERSION:
            raise FormatError("these vectors were written by a newer typevec: upgrade typevec")
        ids, values = (table[name].combine_chunks() for name in ("type_ids", "probabilities"))
        sizes = ids.value_lengths().to_numpy()
        used = np.arange(sizes.max(initial=0)) < sizes[:, None]
        type_ids, probabilities = np.zeros(used.shape, np.int32), np.zeros(used.shape, np.float32)
        type_ids[used], probabilities[used] = ids.flatten(), values.flatten()
        origin = about["origin"] and Origin(**about["origin"])
        return cls(type_ids, probabilities, _types_from_json(metadata[b"types"]), origin)

    def save(self, path: storage.StrPath) -> None:
        """Write a Parquet file that `load` reads."""
        import pyarrow.parquet as pq

        with storage.atomic(path) as scratch:
            pq.write_table(self.to_arrow(), scratch, write_page_checksum=True)

    @classmethod
    def load(cls, path: storage.StrPath) -> "TypeVectors":
        """Read the Parquet file, or the folder of shards, that `embed` wrote."""
        with storage.reading(Path(path), "file of vectors"):
            tables = (storage.open_parquet(file).read() for file in shard_files(path))
            return cls.concatenate([*map(cls.from_arrow, tables)])

    @classmethod
    def concatenate(cls, parts: Sequence["TypeVectors"]) -> "TypeVectors":
        first = parts[0]
        if any(p.origin != first.origin or p.types != first.types for p in parts[1:]):
            raise InputError("these vectors come from different models or masks")
        if len(parts) == 1:
            return first
        width = max(part.type_ids.shape[1] for part in parts)
        return replace(
            first,
            type_ids=np.concatenate([widen(part.type_ids, width) for part in parts]),
            probabilities=np.concatenate([widen(part.probabilities, width) for part in parts]),
        )


# Thousands of names take longer to convert than a small request does to run.
@lru_cache(4)
def _types_to_json(types: tuple[str, ...]) -> bytes:
    return json.dumps(types).encode()


@lru_cache(4)
def _types_from_json(text: bytes) -> tuple[str, ...]:
    return tuple(json.loads(text))


def shard_files(path: storage.StrPath) -> list[Path]:
    """A Parquet file, or the shards of a finished job in order."""
    path = Path(path)
    if path.is_file():
        return [path]
    if not (files := sorted(path.glob("*.parquet"))):
        raise InputError(f"{path}: no such file, nor a folder of Parquet shards")
    if (path / UNFINISHED).exists():
        raise InputError(f"{path} is the output of an unfinished job; run its command again")
    return files


def widen(array: np.ndarray, width: int) -> np.ndarray:
    """Pad [rows, k] with zeros to [rows, width]."""
    return (
        array if array.shape[1] == width else np.pad(array, ((0, 0), (0, width - array.shape[1])))
    )


def sigmoid(logits: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.reciprocal(1 + np.exp(-logits.astype(np.float32, copy=False)))
