"""Tables of results -> a file in the format of its extension."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from typevec.errors import InputError
from typevec.files.formats import COMPRESSIONS, split_extension
from typevec.files.results import flat_columns, flat_rows, nested_rows, to_json
from typevec.files.workbooks import write_sheet
from typevec.support import storage

_NUMBER = re.compile(r"[-+]?(\d[\d,]*\.?\d*|\.\d+)([eE][-+]?\d+)?%?")


def output_format(path: Path) -> tuple[str, str | None]:
    kind, compression = split_extension(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder; end its name with / to write Parquet shards in it")
    if kind in ("jsonl", "json", "csv", "tsv") or (
        compression is None and (kind == "parquet" or path.suffix.lower() == ".xlsx")
    ):
        return kind or "", compression
    raise InputError(
        f"{path}: results go to .jsonl, .json, .csv, .tsv, .xlsx or .parquet, "
        "or to a folder whose name ends in /"
    )


def write_tables(path: Path, tables: Iterable[pa.Table]) -> None:
    """Write one or more tables of one schema. The file appears whole or not at all."""
    kind, compression = output_format(path)
    with (
        storage.atomic(path) as scratch,
        scratch.open("wb") as raw,
        COMPRESSIONS[compression](raw, "wb") if compression else nullcontext(raw) as file,
    ):
        if kind == "jsonl":
            return write_json_lines(file, tables)
        if kind == "json":
            return _write_json(file, tables)
        rest = iter(tables)
        first = next(rest)
        schema, tables = first.schema, chain([first], rest)
        del first
        if kind == "parquet":
            _write_parquet(file, schema, tables)
        elif kind == "excel":
            write_sheet(file, _cells(schema, tables))
        else:
            _write_delimited(file, _cells(schema, tables, _inert), "," if kind == "csv" else "\t")


def write_json_lines(file: IO[bytes], tables: Iterable[pa.Table]) -> None:
    for table in tables:
        file.writelines(to_json(row) + b"\n" for row in nested_rows(table))


def write_dense(path: Path, chunks: Iterable[np.ndarray], width: int) -> int:
    """Write float32 [rows, width] as `.npy`, and return the number of rows."""
    rows = 0
    with storage.atomic(path) as scratch, scratch.open("wb") as file:
        storage.start_npy(file, "<f4", 0, width)
        for chunk in chunks:
            file.write(chunk.astype("<f4", copy=False).data)
            rows += len(chunk)
        storage.start_npy(file, "<f4", rows, width)
    return rows


def _write_json(file: IO[bytes], tables: Iterable[pa.Table]) -> None:
    file.write(b"[")
    for number, row in enumerate(chain.from_iterable(map(nested_rows, tables))):
        file.write((b",\n" if number else b"\n") + to_json(row))
    file.write(b"\n]\n")


def _write_parquet(file: IO[bytes], schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    import pyarrow.parquet as pq

    repetitive = [name for name in schema.names if name != "probabilities"]
    with pq.ParquetWriter(
        file,
        schema,
        compression="zstd",
        write_page_checksum=True,
        use_dictionary=[*repetitive, "type_ids.list.element"],
        use_byte_stream_split=["probabilities.list.element"] * ("type_ids" in schema.names),
    ) as writer:
        for table in tables:
            writer.write_table(table.cast(schema))


def _cells(
    schema: pa.Schema, tables: Iterable[pa.Table], escape: Callable[[str], str] = str
) -> Iterator[Sequence[Any]]:
    header = flat_columns(schema)
    yield [*map(escape, header)]
    for table in tables:
        yield from flat_rows(table, header, escape)


def _write_delimited(file: IO[bytes], rows: Iterable[Sequence[Any]], separator: str) -> None:
    text = io.TextIOWrapper(file, "utf-8", newline="")
    csv.writer(text, delimiter=separator).writerows(rows)
    text.detach()


def _inert(cell: str) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    if cell[:1] in ("\t", "\r") or cell.lstrip()[:1] in tuple("=+-@"):
        return cell if _NUMBER.fullmatch(cell.strip(" ")) else f"'{cell}"
    return cell
