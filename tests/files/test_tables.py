"""A table is read right, or the message names the cause."""

import datetime
import random
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import EXAMPLES, read_csv, read_jsonl

from typevec import Index
from typevec.errors import InputError
from typevec.files.source import ReadOptions, Source

SAMPLES = Path(__file__).with_name("samples")


def names(path, **options):
    return [
        i.words for row in Source(path, "link", ReadOptions(**options)).rows() for i in row.items
    ]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("file", "options", "expected"),
    [
        ("titlecell.csv", {}, "Siemens|Amazon|First American|Jaguar Cars|Zurich Insurance"),
        ("tabtext.txt", {}, "Siemens AG|Hartwell Joinery|Amazon"),
        ("unicode.txt", {"encoding": "utf-16"}, "Zürich|Björn Borg"),
        ("semi.csv", {}, "Siemens|Amazon"),
    ],
)
def test_samples(file, options, expected):
    assert names(SAMPLES / file, **options) == expected.split("|")


@pytest.mark.parametrize(
    ("file", "choices", "option", "first"),
    [
        ("jobtitle.csv", "['Full Name', 'Title']", "--column=name=Full Name", "Björn Borg"),
        ("sheets2.xlsx", "['Suppliers', 'About']", "--sheet=suppliers", "Siemens"),
    ],
)
def test_doubt_lists_the_choices(cli, kb, file, choices, option, first):
    assert choices in cli("link", SAMPLES / file, "--kb", kb, "--skip-bad", status=1).stderr
    assert read_jsonl(cli("link", SAMPLES / file, "--kb", kb, option).stdout)[0]["mention"] == first


def test_the_run_says_which_column_it_took(cli, kb):
    assert "column 'Company Name'" in cli("link", SAMPLES / "titlecell.csv", "--kb", kb).stderr


@pytest.mark.parametrize(
    "content",
    [
        "Suppliers\n\nName\nAcme\nText\n",
        "Report:,Q3\nDate:,2031\nCompany Name,Town\nAcme,Title\nText,Name\n",
        "Title,Suppliers\n\nname,town\nAcme,a\nText,b\n",
        ",name,town\n0,Acme,a\n1,Text,b\n",
        "Revenue, EUR;Name of firm\n1,5;Acme\n2,5;Text\n",
        '"Best" suppliers\nname|note, long\nAcme|a, b\nText|c, d\n',
        'name,note\nAcme,"a\n\nname,text"\nText,b\n',
    ],
)
def test_the_header_is_found(content, tmp_path):
    (tmp_path / "a.csv").write_text(content)
    assert names(tmp_path / "a.csv") == ["Acme", "Text"]


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("a.csv", "Firm,Line\nAcme,Cyber\nFirst,Title\nLast,Life\n", "row 1 has .'Firm', 'Line'"),
        ("a.csv", "Column,Kind\nid,text\nx,y\n", "--header 2"),
        ("a.csv", "Name,Bob\nDate,2031\n\nname,town\nAcme,a\n", "row 1 or row 4"),
        ("a.csv", "Acme\nText Ltd\n", "--header 0"),
        ("a.csv", "Buyer Name,Seller Name\na,b\n", "any of the columns"),
        ("a.csv", "Firm,Contact Name\na,b\n", "no column"),
        ("a.csv", "name,town\nAcme,Leeds\nTex", "cut short"),
        ("a.txt", "Firm\tTown\nAcme\tLeeds\n", "--format tsv"),
    ],
)
def test_a_doubtful_table_says_why(file, content, cause, tmp_path):
    (tmp_path / file).write_text(content)
    with pytest.raises(InputError, match=cause):
        names(tmp_path / file)


def test_the_header_can_be_named_or_absent(tmp_path):
    (tmp_path / "a.txt").write_text("Smith, John\nAcme\n")
    assert names(tmp_path / "a.txt", header=0) == ["Smith, John", "Acme"]
    (tmp_path / "a.csv").write_text("Name,Bob\n\nname,town\nAcme,a\n")
    assert names(tmp_path / "a.csv", header=3) == ["Acme"]


def test_prose_stays_prose(tmp_path):
    text = "Dear Name,\n\tParis, Rome and Oslo.\nYours, text\n"
    (tmp_path / "a.txt").write_text(text)
    assert [row.text for row in Source(tmp_path / "a.txt", "link").rows()] == [text]


def test_no_cell_of_the_data_makes_a_row_the_header(tmp_path):
    rng, cells = random.Random(0), ["Title", "Name", "Text", "id", "Acme", "Brand Name", "7"]
    for heading in ["Firm", "Name", "Company Name"] * 60:
        rows = [rng.choices(cells, k=2) for _ in range(4)]
        separator = rng.choice(",;\t")
        lines = (separator.join(row) + "\n" for row in [[heading, "Line"], *rows])
        (tmp_path / "a.csv").write_text("".join(lines))
        if heading == "Firm":
            with pytest.raises(InputError, match="no column"):
                names(tmp_path / "a.csv")
        else:
            assert names(tmp_path / "a.csv") == [name for name, _ in rows]


def test_a_longer_sheet_is_never_passed_over(tmp_path):
    firms = [["Firm"], ["Acme"], ["Apex"]]
    path = workbook(tmp_path / "a.xlsx", Firms=firms, About=[["Name"], ["Bob"]])
    with pytest.raises(InputError, match="--sheet"):
        names(path)
    assert names(path, columns={"name": "firm"}) == ["Acme", "Apex"]


def test_every_column_comes_back(cli, kb):
    cli("link", SAMPLES / "startend.csv", "--kb", kb, "-o", "out.csv")
    row = read_csv("out.csv")[0]
    kept = [row[name] for name in ("Name", "input_Start", "input_End", "Mentions", "Amount")]
    assert kept == ["Siemens", "2024-01-01", "2025-06-30", "17", "120"]
    headings = (
        "Entity confidence_2 type_ids probabilities signals other_types gold a a_11 a".split()
    )
    cells = [f"cell {at}" for at in range(len(headings))]
    Path("in.csv").write_text(f"name,{','.join(headings)}\nSpain,{','.join(cells)}\n")
    for output in ("out.csv", "out.jsonl"):
        cli("link", "in.csv", "--kb", kb, "--explain", "-o", output)
    for row in (read_csv("out.csv")[0], read_jsonl(Path("out.jsonl"))[0]):
        assert list(row.values())[-len(cells) :] == cells


def test_a_blank_id_is_not_given_another_rows(cli, kb):
    Path("in.csv").write_text("id,name\n1,Spain\n,Brazil\n")
    assert [row["id"] for row in read_jsonl(cli("link", "in.csv", "--kb", kb).stdout)] == ["1", ""]


def test_a_workbooks_cells_keep_their_types(cli, kb):
    for output in ("out.xlsx", "out.parquet", "out.csv"):
        cli("link", SAMPLES / "nums.xlsx", "--kb", kb, "--limit", 1, "-o", output)
    _, before, _ = openpyxl.load_workbook(SAMPLES / "nums.xlsx", data_only=True).active
    _, after = openpyxl.load_workbook("out.xlsx", data_only=True).active
    for old, new in zip(before, after[-len(before) :], strict=True):
        assert (new.data_type, new.number_format) == (old.data_type, old.number_format)
        assert new.value == (pytest.approx(old.value) if old.data_type == "n" else old.value)
    (row,) = pq.read_table("out.parquet").to_pylist()
    expected = {"id": "00042", "Date": datetime.date(2024, 3, 5), "Zip": "02134", "Share": 0.075}
    assert row.items() >= (expected | {"Flag": True, "Amount": 1234.5, "Err": "#N/A"}).items()
    (row,) = read_csv("out.csv")
    assert [row[name] for name in ("id", "Zip", "Calc", "Err")] == ["00042", "02134", "0.3", "#N/A"]


def test_parquets_cells_keep_their_types(cli, kb):
    cells = {
        "id": 7,
        "name": "Spain",
        "on": datetime.datetime(2031, 1, 2, 3),
        "sum": Decimal("1.5"),
    }
    pq.write_table(pa.Table.from_pylist([cells | {"long": 2**60 + 1}]), "in.parquet")
    for output in ("out.xlsx", "out.parquet"):
        cli("link", "in.parquet", "--kb", kb, "-o", output)
    assert [*pq.read_table("out.parquet").to_pylist()[0].values()][-5:-1] == [*cells.values()]
    _, row = openpyxl.load_workbook("out.xlsx").active.values
    assert row[-5:] == (*cells.values(), str(2**60 + 1))


def test_aliases_as_people_list_them(cli):
    lists = [
        "Big Blue\nIBM Corp",
        "Big Blue\r\nIBM Corp\n",
        "Big Blue; IBM Corp",
        "Big Blue|IBM Corp",
    ]
    workbook(
        "in.xlsx", Firms=[["ID", "Name", "Aliases"], *([n, "IBM", a] for n, a in enumerate(lists))]
    )
    cli("index", "build", "in.xlsx", "-o", "kb")
    assert [[*entity.aliases] for entity in Index.load("kb")] == [["Big Blue", "IBM Corp"]] * 4


def test_a_knowledge_base_has_reading_options_of_its_own(cli):
    Path("kb.csv").write_text("Firm;Town\nSiemens;Munich\n")
    Path("in.csv").write_text("Firm\nSiemens\n")
    command = ("link", "in.csv", "--kb", "kb.csv", "--column", "name=Firm")
    said = cli(*command, status=1).stderr
    assert "--kb-column 'name=Firm'" in said and "--column is for the input alone" in said
    assert read_jsonl(cli(*command, "--kb-column", "name=Firm").stdout)[0]["entity"] == "Siemens"
    assert "aliases, annot_id" in cli("embed", "in.csv", "--column", "prior=x", status=2).stderr


def test_a_folder_is_looked_at_once_a_file(tmp_path, monkeypatch):
    for number in range(200):
        (tmp_path / f"{number}.csv").write_text("name\nAcme\n")
    calls, stat = [], Path.stat
    monkeypatch.setattr(Path, "stat", lambda path, **how: calls.append(path) or stat(path, **how))
    assert len(names(tmp_path)) == 200 and len(calls) < 200 * 15


def test_nanoseconds_come_back_whole_from_a_new_process(kb, tmp_path):
    when = pa.array([1_600_000_000_123_456_789], pa.timestamp("ns"))
    pq.write_table(pa.table({"name": ["Paris"], "when": when}), rows := tmp_path / "in.parquet")
    line = ["link", rows, "--kb", kb, "-o", output := tmp_path / "out.parquet"]
    subprocess.run([sys.executable, "-m", "typevec", *line], check=True, capture_output=True)
    assert pq.read_table(output)["when"].combine_chunks() == when


def test_an_option_that_the_knowledge_base_has_no_use_for_gets_no_notice(cli):
    orders, towns = EXAMPLES / "orders.csv", EXAMPLES / "towns.csv"
    assert "--kb-column" not in cli("link", orders, "--kb", towns, "--column", "name=town").stderr
