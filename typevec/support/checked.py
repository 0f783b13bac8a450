"""Memory-mapped files that give out no byte before its block has been checked."""

import io
import math
import time
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from typevec.errors import FormatError
from typevec.support import storage
from typevec.support.arrays import ranges

BLOCK = 1 << 20
_DIGITS = 16  # of one block's checksum
_LONGEST_NPY_HEADER = 4096


def block_checksums(path: Path) -> str:
    with path.open("rb") as file:
        return "".join(map(storage.checksum_of, iter(lambda: file.read(BLOCK), b"")))


class CheckedFile:
    """`checksums` has one for each block, or one for the whole. `what` starts the error's message."""

    def __init__(self, path: Path, size: int, checksums: str, what: str) -> None:
        self.path, self._checksums, self._what = path, checksums, what
        self._buffer = pa.memory_map(str(path)).read_buffer()
        if len(self._buffer) != size:
            raise ValueError(f"{path.name} has {len(self._buffer):,} bytes, not {size:,}")
        self._block = size if len(checksums) == _DIGITS else BLOCK
        self._unchecked = np.ones(len(checksums) // _DIGITS, bool)
        self.is_checked = False

    def check(self, starts: np.ndarray, ends: np.ndarray, until: float = math.inf) -> None:
        """These ranges of bytes, or as many as there is time for by the monotonic clock."""
        _, blocks = ranges(starts // self._block, (ends - 1) // self._block + 1)
        for block in np.unique(blocks[self._unchecked[blocks]]).tolist():
            if time.monotonic() > until:
                return
            content = memoryview(self._buffer)[block * self._block : (block + 1) * self._block]
            if storage.checksum_of(content) != self._checksums[block * _DIGITS :][:_DIGITS]:
                name = f"{self.path.parent.name}/{self.path.name}"
                raise FormatError(f"{self._what} is damaged ({name} has changed)")
            self._unchecked[block] = False
        self.is_checked = not self._unchecked.any()

    def check_all(self, until: float = math.inf) -> None:
        if not self.is_checked and len(self._buffer):
            self.check(np.array([0]), np.array([len(self._buffer)]), until)

    @property
    def content(self) -> pa.Buffer:
        self.check_all()
        return self._buffer

    @property
    def rows(self) -> "CheckedRows":
        """The array in a `.npy` file, of which only the rows that are asked for are read."""
        return CheckedRows(self, *self._unchecked_array)

    @cached_property
    def _unchecked_array(self) -> tuple[np.ndarray, int]:
        start = self._buffer[:_LONGEST_NPY_HEADER]
        self.check(np.array([0]), np.array([len(start)]))
        np.lib.format.read_magic(header := io.BytesIO(start))
        shape, _, dtype = np.lib.format.read_array_header_1_0(header)
        array = np.frombuffer(self._buffer, dtype, math.prod(shape), header.tell()).reshape(shape)
        array.flags.writeable = False
        return array, header.tell()

    @cached_property
    def array(self) -> np.ndarray:
        """The whole array in a `.npy` file."""
        self.check_all()
        return self.rows[:]


class CheckedRows:
    def __init__(self, file: CheckedFile, array: np.ndarray, offset: int) -> None:
        self._file, self._array, self._offset = file, array, offset
        self.shape = array.shape

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, rows: Any) -> np.ndarray:
        is_slice = isinstance(rows, slice)
        if not self._file.is_checked and len(self):
            first, end = (
                np.array(rows.indices(len(self))[:2])[:, None] if is_slice else (rows, rows + 1)
            )
            size = np.int64(self._array.strides[0])
            self._file.check(self._offset + size * first.ravel(), self._offset + size * end.ravel())
        return self._array[rows] if is_slice else self._array.take(rows, axis=0)
