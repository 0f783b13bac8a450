"""Links as a table of entities by document."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from typevec.names.strings import numbered


def by_document(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Each entity's surest link in each document, in the order of first mention, with their `count`.

    Neighbouring rows with one id and one file are a document.
    """
    waiting: list[pa.Table] = []
    for table in tables:
        table, about = table.filter(table["entity"].is_valid()), table.schema.metadata
        table = table.rename_columns(
            ["input_count" if n.casefold() == "count" else n for n in table.column_names]
        )
        at = table.column_names.index("candidates")
        table = table.add_column(at, "count", pa.array(np.ones(len(table), np.int64)))
        whole = pa.concat_tables([*waiting, table]).combine_chunks().replace_schema_metadata(about)
        keys = [_numbers(whole[name]) for name in ("id", "file") if name in whole.column_names]
        document = np.cumsum(np.diff(keys, prepend=-1).any(axis=0))
        _, first, group = np.unique((document << 32) + _numbers(whole["entity"]), True, True)
        sureness = (
            whole["confidence"].to_numpy() if "confidence" in whole.column_names else 0 * group
        )
        order = np.lexsort((-sureness, first[group]))
        surest = order[np.diff(group[order], prepend=-1) != 0]
        counts = np.bincount(group, whole["count"].to_numpy()).astype(np.int64)[group[surest]]
        merged = whole.take(surest).set_column(at, "count", pa.array(counts))
        ended = int((document[surest] < document.max(initial=0)).sum())
        yield merged.slice(0, ended)
        waiting = [merged.slice(ended)]
    yield from waiting


def _numbers(column: pa.ChunkedArray) -> np.ndarray:
    return numbered(pc.fill_null(column.combine_chunks().cast(pa.string()), ""))[1].astype(np.int64)
