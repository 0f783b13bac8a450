"""A sheet that is linked as columns gives what its rows give one by one."""

import datetime
import random

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import WORDS, read_jsonl, sentence, write_jsonl

from typevec import Entity, Index, Linker
from typevec.errors import InputError
from typevec.files.frames import FrameSource
from typevec.files.rows import RowParser
from typevec.files.sheets import Sheet
from typevec.files.source import Source

CELLS = st.one_of(
    st.text(" \t\x1c\u00a0\u200b\u0301aé7-", max_size=4),
    st.sampled_from([None, 7, 7.0, float("nan"), 1e17, ["a"], "\ud800", datetime.date(2020, 1, 2)]),
)


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=3), st.booleans(), st.booleans())
def test_a_sheet_has_the_parsers_ids_and_names_or_is_none(pairs, in_table, has_ids):
    cells = dict(zip(["Name", "id"][: 1 + has_ids], zip(*pairs, strict=True), strict=False))
    parser = RowParser("link")
    sheet = Sheet.of(parser, cells, 5, in_table)
    try:
        rows = [
            parser({column: own[at] for column, own in cells.items()}, 5 + at, in_table=in_table)
            for at in range(len(pairs))
        ]
        names = pa.array([row.items[0].words if row.items else None for row in rows], pa.string())
        ids = pa.array([row.id for row in rows])
    except (InputError, UnicodeError):
        assert sheet is None
    else:
        assert (sheet.ids, sheet.names) == (ids, names)


@pytest.fixture(scope="module")
def linker(encoder):
    rng = random.Random(0)
    entities = [
        Entity(sentence(rng, 2), id=str(n), attributes={"state": rng.choice(WORDS[:5])})
        for n in range(200)
    ]
    return Linker(encoder, Index.build(entities, encoder))


def orders(linker, count):
    rng, entities = random.Random(1), [*linker.index]
    names = [
        rng.choice([own.name, own.name[1:], f"{own.name}, {own.attributes['state']}", " ", None])
        for own in rng.choices(entities, k=count)
    ]
    return {"name": names, "State": rng.choices([*WORDS[:5], None], k=count), "n": [*range(count)]}


@pytest.mark.parametrize(
    "options",
    [{}, {"match": "state", "show": "state"}, {"type": "animals"}, {"by_document": True}],
)
@pytest.mark.parametrize("count", [0, 1, 1500])
def test_a_table_links_as_its_rows_do(linker, options, count):
    table = pa.table(orders(linker, max(count, 10)))[:count]
    table = table.set_column(1, "State", table["State"].dictionary_encode())
    source = FrameSource(table, "link")
    assert all(isinstance(own, Sheet) for own in source.sheets())
    expected = pa.concat_tables(linker.link_rows(source.rows(), source.kept, **options))
    assert linker.link(table, **options).equals(expected, check_metadata=True)


def test_a_file_is_cut_into_sheets_around_its_other_rows(cli, linker):
    linker.index.save("kb")
    names = [{"name": name} for name in orders(linker, 1500)["name"] if name and name.strip()]
    rows = [*names[:300], {"name": "Jaguar", "description": "a cat"}, *names[300:]]
    source = Source(write_jsonl("in.jsonl", rows), "link")
    assert [isinstance(own, Sheet) for own in source.sheets()] == [True, False, True]
    found = read_jsonl(cli("link", "in.jsonl", "--kb", "kb").stdout)
    assert [(own["id"], own["entity"], own["confidence"]) for own in found] == [
        (link.id, link.entity, link.confidence) for link in linker.link(rows)
    ]


def test_a_bad_row_in_a_sheet_is_named(linker, encoder, tmp_path):
    names = ["Paris"] * 400
    with pytest.raises(InputError, match="row 0: .*needs a knowledge base"):
        Linker(encoder).link(pa.table({"name": names}))
    names[300] = "x" * 10_001
    with pytest.raises(InputError, match="row 300: .*the limit is 10,000"):
        linker.link(pa.table({"name": names}))
    path = write_jsonl(tmp_path / "in.jsonl", [{"name": name} for name in names])
    source, rejects = Source(path, "link"), []
    assert len([*source.sheets(rejects.append)]) == 399
    assert [bad["row"] for bad in rejects] == [301]
