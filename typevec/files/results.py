"""Results as Arrow tables, and as the nested or flat rows that text formats hold."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, repeat
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from typevec.errors import InputError
from typevec.files.rows import Row
from typevec.files.sheets import Cells, Sheet
from typevec.files.workbooks import CELL, typed_value
from typevec.records import Entity, spelling
from typevec.vectors import TEXT_CHECKSUM, TypeVectors

_KEYS = pa.schema(
    {"id": pa.string(), "start": pa.int64(), "end": pa.int64(), "mention": pa.string()}
)
_RANKED = ("neighbors", "candidates")
_ROWS_AT_ONCE = 1024
SHOWN = "entity_"  # what an attribute's name starts with in results


def with_keys(
    rows: Sequence[Row] | Sheet, results: pa.Table, kept: Mapping[str, pa.DataType]
) -> pa.Table:
    """Put the input's id, span and kept columns beside `results`, which has one row an item.

    A row with a blank name gets one of nulls.
    """
    if isinstance(rows, Sheet):
        nothing = pa.nulls(len(rows), pa.int64())
        keys, cells = [rows.ids, nothing, nothing, rows.names], rows.kept
    else:
        keys, cells = _keys_and_cells(rows, len(kept))
    if len(names := keys[-1]) > len(results):
        blank = names.is_null().to_numpy(False)
        results = results.take(pa.array(np.cumsum(~blank) - 1, mask=blank))
    columns = dict(zip(_KEYS.names, keys, strict=True))
    columns |= {name: results[name] for name in results.column_names}
    for (name, kind), own in zip(kept.items(), cells, strict=False):
        while _clashes(name, columns):
            name = f"input_{name}"
        columns[name] = own if isinstance(own, pa.Array) else _column(own, kind)
    return pa.table(columns, metadata=results.schema.metadata)


def _keys_and_cells(rows: Sequence[Row], kept: int) -> tuple[list[pa.Array], list[Cells]]:
    keys: list[tuple[str, int | None, int | None, str | None]] = []
    cells: list[Sequence[Any]] = []
    for row in rows:
        for item in row.items:
            if isinstance(item, Entity):
                keys.append((row.id, None, None, item.name))
            elif row.kind == "name":
                keys.append((row.id, None, None, item.words))
            else:
                keys.append((row.id, item.start, item.end, item.words))
        if row.kind == "name" and not row.items:
            keys.append((row.id, None, None, None))
        cells += [row.kept] * (len(keys) - len(cells))
    by_column = [*zip(*keys, strict=True)] or [()] * len(_KEYS)
    arrays = [pa.array(own, field.type) for field, own in zip(_KEYS, by_column, strict=True)]
    return arrays, [[row[at] for row in cells] for at in range(kept)]


def _clashes(name: str, columns: Mapping[str, Any]) -> bool:
    """Also with a column that only a flat or nested format has. DuckDB ignores letter case."""
    name = name.casefold()
    stem, _, rank = name.rpartition("_")
    flat = {"entity", "entity_name", "confidence", "cosine"}
    for ranked in (columns[own] for own in _RANKED if own in columns):
        flat |= {
            own.name.casefold() for own in ranked.type.value_type if own.name.startswith(SHOWN)
        }
    if "type_ids" in columns:
        flat = {"type", "probability", "types"}
    flat |= {"candidates", "neighbors", "shared_types", "rules", "type_ids", TEXT_CHECKSUM}
    return name in {c.casefold() for c in columns} | flat or (rank.isdigit() and stem in flat)


def _column(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    if kind == pa.json_():
        return pa.array([None if v is None else to_json(v).decode() for v in values], kind)
    if kind == pa.string():
        values = [v if v is None or isinstance(v, str) else _as_text(v) for v in values]
    elif kind == CELL or pa.types.is_primitive(kind):
        values = [typed_value(value, kind) for value in values]
    return pa.array(values, kind)


def _as_text(value: Any) -> str:
    return to_json(value).decode() if isinstance(value, list | dict | bool) else str(value)


def to_json(value: Any) -> bytes:
    return orjson.dumps(value, default=str, option=orjson.OPT_NON_STR_KEYS)


def python_rows(table: pa.Table) -> list[dict[str, Any]]:
    cells = zip(*map(_values, table.columns), strict=True)
    return [*map(dict, map(zip, repeat(table.column_names), cells))]


def _values(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    """With maps as dicts. Asking for that makes Arrow ten times slower, even where it has none."""
    return column.to_pylist(maps_as_pydicts="strict" if _has_map(column.type) else None)


def _has_map(kind: pa.DataType) -> bool:
    inner = (kind.field(at).type for at in range(kind.num_fields))
    return pa.types.is_map(kind) or any(map(_has_map, inner))


def nested_rows(table: pa.Table) -> Iterator[dict[str, Any]]:
    """Rows as JSON has them."""
    vectors = TypeVectors.from_arrow(table) if "type_ids" in table.column_names else None
    names = _as_array(vectors.types) if vectors else None
    if vectors is not None:
        table = table.select([name for name in table.column_names if name != TEXT_CHECKSUM])
        at = table.column_names.index("type_ids")
        table = table.set_column(at, "types", pa.nulls(len(table))).drop_columns("probabilities")
    as_json = [column.name for column in table.schema if column.type == pa.json_()]
    for start in range(0, len(table), _ROWS_AT_ONCE):
        rows = python_rows(table.slice(start, _ROWS_AT_ONCE))
        if vectors is not None and names is not None:
            part = vectors[start : start + _ROWS_AT_ONCE]
            sizes = (part.probabilities > 0).sum(axis=1).tolist()
            types = zip(
                names[part.type_ids].tolist(), _short(part.probabilities), sizes, strict=True
            )
            for row, (keys, values, size) in zip(rows, types, strict=True):
                row["types"] = dict(zip(keys[:size], values, strict=False))
        for row in rows:
            for name in as_json:
                row[name] = row[name] and orjson.loads(row[name])
        yield from rows


@lru_cache(4)
def _as_array(types: tuple[str, ...]) -> np.ndarray:
    return np.array(types, object)


def _short(probabilities: np.ndarray) -> list[list[float]]:
    """Seven significant digits, which is all that float32 holds."""
    values = probabilities.astype(np.float64)
    scale = 10 ** (6 - np.floor(np.log10(np.maximum(values, 1e-38))))
    rounded: list[list[float]] = (np.rint(values * scale) / scale).tolist()
    return rounded


def flat_columns(schema: pa.Schema) -> list[str]:
    """The header of a flat format: a ranked list becomes `entity`, `entity_2`, ..."""
    ranks = range(1, int(json.loads(schema.metadata[b"ranks"])) + 1)
    columns: list[str] = []
    for column in schema:
        if column.name == "type_ids":
            columns += [_ranked(name, rank) for rank in ranks for name in ("type", "probability")]
        elif column.name in _RANKED:
            names = [f.name for f in column.type.value_type if f.name not in _NESTED_ONLY]
            columns += [_ranked(name, rank) for rank in ranks for name in names]
        elif column.name not in ("probabilities", TEXT_CHECKSUM) or "type_ids" not in schema.names:
            columns.append(column.name)
    return list(dict.fromkeys(columns))


_NESTED_ONLY = ("other_types", "signals")


def flat_rows(
    table: pa.Table, header: Sequence[str], escape: Callable[[str], str] = str
) -> Iterator[Sequence[Any]]:
    """Rows with one value a cell. Beside a NIL, the candidates start at rank 2.

    `escape` is given every text that does not start with a letter or digit.
    """
    if "type_ids" in table.column_names:  # hundreds of cells a row, which need no names
        ranks, at = int(table.schema.metadata[b"ranks"]), header.index("type")
        others, blanks = [*header[:at], *header[at + 2 * ranks :]], [None] * 2 * ranks
        cells = zip(*(_cells(table[name].combine_chunks(), escape) for name in others), strict=True)
        for own, row in zip(
            cells, nested_rows(table.select(["type_ids", "probabilities"])), strict=True
        ):
            types = [*chain.from_iterable(row["types"].items()), *blanks][: 2 * ranks]
            types[::2] = _escaped(types[::2], escape)
            yield [*own[:at], *types, *own[at:]]
        return
    for start in range(0, len(table), 8 * _ROWS_AT_ONCE):
        columns = _flattened(table.slice(start, 8 * _ROWS_AT_ONCE))
        yield from zip(*(_cells(columns[name], escape) for name in header), strict=True)


def _flattened(table: pa.Table) -> dict[str, pa.Array]:
    """With a column for each field of each rank of a ranked list."""
    columns = {name: table[name].combine_chunks() for name in table.column_names}
    for lists in [columns.pop(name) for name in _RANKED if name in columns]:
        bounds = lists.offsets.to_numpy()
        first = bounds[:-1] - (
            columns["entity"].is_null().to_numpy(False) if "entity" in columns else 0
        )
        for rank in range(int(table.schema.metadata[b"ranks"])):
            at = first + rank
            entries = lists.values.take(pa.array(at, mask=(at < bounds[:-1]) | (at >= bounds[1:])))
            for field, values in zip(entries.type, entries.flatten(), strict=True):
                columns.setdefault(_ranked(field.name, rank + 1), values)
    return columns


def _cells(column: pa.Array, escape: Callable[[str], str]) -> list[Any]:
    """A list or a map is one cell of JSON."""
    kind, values = column.type, _values(column)
    if kind == CELL or pa.types.is_primitive(kind):
        return values
    if kind == pa.json_():
        values = [own and orjson.loads(own) for own in values]
    if kind == pa.json_() or pa.types.is_nested(kind):
        values = [to_json(own).decode() if isinstance(own, list | dict) else own for own in values]
    return values if escape is str else _escaped(values, escape)


def _escaped(cells: list[Any], escape: Callable[[str], str]) -> list[Any]:
    return [escape(c) if isinstance(c, str) and not c[:1].isalnum() else c for c in cells]


def rounded(values: np.ndarray) -> np.ndarray:
    """Six decimals, which is what a float32 cosine is good for."""
    return values.astype(np.float64).round(6)


def ranked_lists(owner: np.ndarray, rows: int, fields: Mapping[str, pa.Array]) -> pa.Array:
    """A list of structs for each row, from fields that are in the order of a rising `owner`."""
    bounds = np.searchsorted(owner, np.arange(rows + 1)).astype(np.int32)
    return pa.ListArray.from_arrays(
        bounds, pa.StructArray.from_arrays([*fields.values()], [*fields])
    )


def shown_fields(names: Sequence[str], values: Callable[[str], pa.Array]) -> dict[str, pa.Array]:
    """Attributes, under the names that they have beside an entity."""
    if "name" in map(spelling, names):
        raise InputError("an entity's name is always shown")
    return {SHOWN + spelling(name): values(name).cast(pa.string()) for name in names}


def with_ranks(table: pa.Table, ranks: int) -> pa.Table:
    """Record how many ranks a flat format needs columns for."""
    return table.replace_schema_metadata({**(table.schema.metadata or {}), "ranks": str(ranks)})


def _ranked(name: str, rank: int) -> str:
    return name if rank == 1 else f"{name}_{rank}"
