import gzip
import json
import lzma

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write_jsonl

from typevec import Candidate, Entity, Mention
from typevec.errors import InputError
from typevec.files.rows import RowParser
from typevec.files.source import ReadOptions, Source

CLEAN = [Mention('In "Paris",\r\nat last', 4, 9, id="007"), Mention(" NA; 1984", 1, 3, id="b")]
ROWS = [{"id": m.id, "text": m.text, "start": m.start, "end": m.end} for m in CLEAN]
TABLE = 'id,text,start,end\n007,"In ""Paris"",\r\nat last",4,9\nb," NA; 1984",1,3\n'


def items(path, purpose="embed", **options):
    return [i for row in Source(path, purpose, ReadOptions(**options)).rows() for i in row.items]


def separated(separator):
    return TABLE.replace('",\r', '"@\r').replace(",", separator).replace("@", ",")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", TABLE),
        ("a.CSV", "\ufeff" + TABLE),
        ("a.csv", separated(";")),
        ("a.csv", "sep=;\n" + separated(";")),
        ("a.tsv", separated("\t")),
        ("a.csv", separated("\t")),
        ("a.csv", separated(", ")),
        ("a.csv", TABLE.replace("id,text,start,end", '"ID", Context ,START,End ')),
        ("a.csv", "Mentions, May\n\n" + TABLE),
        ("a.csv", "Title,Mentions,,\n,,,\n" + TABLE),
        ("a.csv", TABLE.replace("\nb,", "\n\n,,,\n  \nb,") + "\n\n"),
        ("a.csv", TABLE.replace("4,9", "4.0,9.0")),
        ("a.csv", TABLE.replace("end\n", "end,\n").replace("9\n", "9,\n")),
        ("a.jsonl", "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS))),
        ("a.json", "\n".join(map(json.dumps, ROWS))),
        ("a.json", json.dumps(ROWS, indent=1)),
        ("a.jsonl", json.dumps([{key.upper(): v for key, v in row.items()} for row in ROWS])),
    ],
)
def test_files_as_people_save_them(name, content, tmp_path):
    (tmp_path / name).write_bytes(content.encode())
    assert items(tmp_path / name) == CLEAN


def test_other_containers(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(TABLE.encode()))
    (tmp_path / "b.csv.xz").write_bytes(lzma.compress(TABLE.encode()))
    with pa.output_stream(tmp_path / "c.csv.zst") as file:
        file.write(TABLE.encode())
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "d.parquet")
    (tmp_path / "notes.md").write_text("not an input")
    assert items(tmp_path) == CLEAN * 4
    assert items(tmp_path / "*.csv.*", limit=3) == (CLEAN * 2)[:3]


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Data")
    for row in (
        ["Books"],
        [],
        ["ID", "Name", "Aliases"],
        [7, 1984, "a | b"],
        ["008", "null", None],
    ):
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    expected = [Entity("1984", id="7", aliases=["a", "b"]), Entity("null", id="008")]
    assert items(tmp_path / "a.xlsx", "entities") == expected
    book.create_sheet("More").append(["name"])
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="--sheet"):
        items(tmp_path / "a.xlsx", "entities")
    assert items(tmp_path / "a.xlsx", "entities", sheet="Data") == expected


def test_one_column_of_names_keeps_its_commas_and_its_gaps(tmp_path):
    (tmp_path / "a.csv").write_text("name\nSmith, John\n\nNA\n\n")
    rows = list(Source(tmp_path / "a.csv", "link").rows())
    assert [[m.words for m in row.items] for row in rows] == [["Smith, John"], [], ["NA"]]
    assert items(tmp_path / "a.csv", "entities") == [Entity("Smith, John"), Entity("NA")]


def test_no_row_is_taken_for_the_header(tmp_path):
    (tmp_path / "a.csv").write_text("name,note\nRome,a\nWord,text\n\nname,note\nOslo,b\n")
    assert [entity.name for entity in items(tmp_path / "a.csv")] == ["Rome", "Word", "Oslo"]


def test_ids_count_on_across_files(tmp_path):
    for name in "ba":
        write_jsonl(tmp_path / f"{name}.jsonl", [{"mention": name}, {"mention": name * 2}])
    assert [(m.id, m.text) for m in items(tmp_path)] == [
        ("0", "a"),
        ("1", "aa"),
        ("2", "b"),
        ("3", "bb"),
    ]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"text": "a b", "mentions": [{"start": 2, "end": 3}]}, [Mention("a b", 2, 3, id="5")]),
        ({"text": "a b", "mentions": []}, []),
        (
            {"text": "Parisian Paris", "mention": "Paris"},
            [Mention("Parisian Paris", 9, 14, id="5")],
        ),
        ({"context": "in PARIS", "mention": "Paris"}, [Mention("in PARIS", 3, 8, id="5")]),
        ({"text": "我在北京住", "mention": "北京"}, [Mention("我在北京住", 2, 4, id="5")]),
        ({"mention": 1984, "id": 7.0}, [Mention("1984", 0, 4, id="7")]),
        (
            {"ex_id": "e", "word": "New York", "left_context": ["in"], "right_context": ["."]},
            [Mention("in New York .", 3, 11, id="e")],
        ),
        (
            {
                "annot_id": "u",
                "mention_span": "He",
                "left_context_token": [],
                "right_context_token": ["ran"],
            },
            [Mention("He ran", 0, 2, id="u")],
        ),
        ({"title": "A", "aliases": {"b": 2}}, [Entity("A", aliases={"b": 2})]),
        ({"name": "A", "title": "Dr", "aliases": "['b', 'c']"}, [Entity("A", aliases=["b", "c"])]),
        (
            {"mention": "A", "candidates": "x|007"},
            [Mention("A", 0, 1, id="5", candidates=["x", "007"])],
        ),
        (
            {"mention": "A", "candidates": [{"id": "x", "prior": 2}, {"name": "B", "prior": 0}]},
            [Mention("A", 0, 1, id="5", candidates=[Candidate("x", 2), Candidate(Entity("B"), 0)])],
        ),
    ],
)
def test_row_shapes(row, expected):
    assert list(RowParser("embed")(row, 5).items) == expected


def test_columns_can_be_named_and_joined(tmp_path):
    (tmp_path / "a.csv").write_text("Firm,Name,Town,Trade\nAcme,Bob,Leeds,\n")
    options = {"columns": {"name": "firm"}, "context_columns": ["town", "trade"]}
    assert items(tmp_path / "a.csv", "link", **options) == [Mention("Acme, Leeds", 0, 4, id="0")]
    with pytest.raises(InputError, match="no column 'city'"):
        items(tmp_path / "a.csv", context_columns=["city"])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"text": "abc", "start": 0, "end": 88}', r"end \(88\) is past the text's 3"),
        ('{"text": "abc", "start": 0}', "end is missing"),
        ('{"text": "abc", "start": 0.5, "end": 2}', "whole number"),
        ('{"text": "abc", "mention": "x"}', "'x' is not in its text"),
        ('{"text": "abc", "mention": "bc"}', "inside a longer word"),
        ('{"text": "abc", "mention": "bc", "start": 0, "end": 2}', "from 0 to 2 is 'ab'"),
        ('{"text": "abc", "mentions": [{"start": 0, "end": 1}, 3]}', "mention 2"),
        ('{"name": " ", "description": "x"}', "name is empty"),
        ('{"body": "abc"}', "--column"),
        ('{"mention": "a", "candidates": [{"id": "x", "prior": -1}]}', "from 0 up"),
        ('{"mention": "a", "id": 123456789012345678901234}', "lost digits"),
        ('{"text": "abc", ', "broken JSON"),
        ('{"mention": "a", "start": 4, "end": 5}', "no text for them"),
        ('{"name": "a", "description": NaN}', "no NaN"),
        ("3", "must be an object"),
    ],
)
def test_a_bad_row_is_named_or_set_aside(line, cause, tmp_path):
    (tmp_path / "a.jsonl").write_text(f'{{"mention": "a"}}\n\n{line}\n{{"mention": "b"}}\n')
    with pytest.raises(InputError, match=f"a.jsonl, row 3: .*{cause}"):
        items(tmp_path / "a.jsonl")
    rejects = []
    assert [row.id for row in Source(tmp_path / "a.jsonl", "embed").rows(rejects.append)] == [
        "0",
        "2",
    ]
    assert [reject["row"] for reject in rejects] == [3]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "name\nZürich".encode("cp1252"), "not UTF-8.*--encoding"),
        ("a.csv", b"name,note\na,b,c\n", "row 2: there are 3 cells under 2"),
        ("a.csv", b'name,note\n"a,b\nc,d\n', "row 2 has a quoted cell"),
        ("a.tsv", b'name\tnote\n"Weird Al" Yankovic\tb\n', "unquoted-tsv"),
        ("a.csv", b"firm,town\na,b\n", "no column.*--column"),
        ("a.csv", b"name,Name\na,b\n", "both"),
        ("a.jsonl.gz", gzip.compress(b'{"name": "a"}\n')[:-9], "cannot be read"),
        ("a.parquet", b"junk", "cannot be read as parquet"),
        ("a.doc", b"", "unknown format"),
    ],
)
def test_an_unreadable_file_says_why(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        items(tmp_path / name)


def test_a_duplicate_id_names_both_rows(tmp_path):
    (tmp_path / "a.csv").write_text("id,name\n1,a\n2,b\n\n1,c\n")
    with pytest.raises(InputError, match=r"row 5: the id '1' is also that of .*a.csv, row 2"):
        list(Source(tmp_path / "a.csv", "entities").entities())


def test_limits():
    parse = RowParser("link")
    for row in (
        {"text": "a" * 20_000_001},
        {"text": "a", "mentions": [{"start": 0, "end": 1}] * 1_000_001},
        {"mention": "a", "candidates": ["x"] * 10_001},
    ):
        with pytest.raises(InputError, match="the limit is"):
            parse(row, 0)


_KEYS = st.sampled_from(
    "text start end mention mentions name aliases candidates prior id word left_context".split()
)
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 5) | st.floats() | st.text("ab |[]{}", max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=3),
    max_leaves=5,
)


@given(
    st.lists(st.dictionaries(_KEYS, _VALUES, max_size=4), min_size=10),
    st.sampled_from(["embed", "link", "entities"]),
)
def test_any_row_is_valid_or_an_input_error(rows, purpose):
    for cells in rows:
        try:
            row = RowParser(purpose)(cells, 0)
        except InputError:
            continue
        assert all(
            (item.words if isinstance(item, Mention) else item.name).strip() for item in row.items
        )


def test_a_plain_document_is_refused_where_mentions_must_be_marked(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "abc"}\n')
    with pytest.raises(InputError, match="a.jsonl, row 1: .*no mention"):
        list(Source(tmp_path / "a.jsonl", "marked").rows())
