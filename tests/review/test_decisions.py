"""Whoever reads labels takes a review's file, and a sheet of results with `gold` filled in."""

import csv
import datetime
import json
import shutil
from pathlib import Path

import openpyxl
import pytest
from support import read_csv, read_jsonl, write_jsonl

from typevec import Decisions, Entity, Index, Linker
from typevec.files.source import ReadOptions
from typevec.review.journal import Journal
from typevec.review.queue import Review
from typevec.review.rows import open_input

READING = ["--column", "name=Firm", "--context-columns", "note,phone"]
HEADER = ["Firm", "note", "phone"]
ROWS = [[f"Works {n}", "a mill", f"+44 {n}"] for n in range(24)]
ROWS += [["@home", "", "+44 0"], ROWS[1], ["Works 1", "a mill", "+44 2"]]
GOLDS = {0: "NIL", **{n: str(n) for n in range(1, 21)}, 24: "23"}
DECIDED = [None, *map(str, range(1, 21)), "", "", "", "23", "1", ""]


@pytest.fixture(scope="module")
def firms(encoder, tmp_path_factory):
    entities = [Entity(n, id=n[6:], attributes={"phone": phone}) for n, _, phone in ROWS[:24]]
    Index.build(entities, encoder, folder=(folder := tmp_path_factory.mktemp("firms")))
    return folder


def write_csv(path, rows):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows(rows)


def fill_in(path, golds):
    if path.endswith(".csv"):
        rows = read_csv(path)
        filled = [[*row.values(), golds.get(at, "")] for at, row in enumerate(rows)]
        return write_csv(path, [[*rows[0], "gold"], *filled])
    book = openpyxl.load_workbook(path)
    column = book.active.max_column + 1
    for at, gold in {-1: "Gold", **golds}.items():
        book.active.cell(at + 2, column, int(gold) if gold.isdigit() else gold)
    book.save(path)


def decided(links):
    return [link["entity"] if link["decided"] else "" for link in links]


@pytest.mark.parametrize("file", ["review.jsonl", "results.csv", "results.xlsx"])
def test_link_calibrate_and_evaluate_take_them(cli, encoder, firms, file):
    shutil.copytree(firms, "kb")
    write_csv("sheet.csv", [HEADER, *ROWS])
    options = "--kb", "kb", "--match", "phone"
    linker = Linker(encoder, Index.load("kb"), match="phone")
    reading = ReadOptions({"name": "Firm"}, ("note", "phone"))
    if is_review := file == "review.jsonl":
        source, _ = open_input("sheet.csv", reading, ["phone"])
        review = Review(linker, source.rows(), Journal(Path(file), ["phone"], reading))
        for at, gold in GOLDS.items():
            review.decide(review.cases.ids[at], gold)
    else:
        cli("link", "sheet.csv", *options, *READING, "-o", file)
        fill_in(file, GOLDS)
    printed = cli("link", "sheet.csv", *options, *READING, "--decisions", file).stdout
    assert decided(read_jsonl(printed)) == DECIDED
    row = {"name": "Works 0", "description": "a mill, +44 0", "phone": "+44 0"}
    (link,) = linker.link([row], decisions=file if is_review else Decisions.load(file, reading))
    assert (link.entity, link.decided, link.confidence) == (None, True, 1)

    labelled = file, *options, *READING * (not is_review)
    report = json.loads(cli("evaluate", "linking", *labelled, "--json").stdout)
    assert (report["mentions"], report["nil"]) == (22, 1)
    assert json.loads(cli("calibrate", *labelled).stdout)["mentions"] == 22


def test_a_sheet_of_spans_decides_one_span_each(cli, kb):
    text = "Dallas lost. Later we flew to Dallas."
    spans = [{"start": at, "end": at + 6} for at in (0, 30)]
    write_jsonl("marked.jsonl", [{"id": "a", "text": text, "mentions": spans}])
    write_jsonl("plain.jsonl", [{"id": own, "text": text} for own in "ab"])
    cli("link", "marked.jsonl", "--kb", kb, "-o", "results.xlsx")
    fill_in("results.xlsx", {1: "seattle"})
    for file in ("marked.jsonl", "plain.jsonl"):
        links = read_jsonl(cli("link", file, "--kb", kb, "--decisions", "results.xlsx").stdout)
        found = [(own["id"], own["start"], own["entity"]) for own in links if own["decided"]]
        assert found == [("a", 30, "seattle")]


def test_what_is_not_used_is_reported(cli, kb):
    golds = [("Dallas", "cowboys"), ("Amazon", "gone"), ("Spain", "spain"), ("Spain", None)]
    write_jsonl("rows.jsonl", [{"name": name} for name, _ in golds])
    path = write_jsonl(Path("d.jsonl"), [{"name": name, "gold": gold} for name, gold in golds])
    path.write_bytes(path.read_bytes() + '{"name": "Zü'.encode()[:-1])
    result = cli("link", "rows.jsonl", "--kb", kb, "--decisions", path)
    assert decided(read_jsonl(result.stdout)) == ["cowboys", "", "", ""]
    assert all(own in result.stderr for own in ("'gone'", "contradict", "half a line"))
    result = cli("link", "rows.jsonl", "--kb", kb, "--decisions", "rows.jsonl", status=1)
    assert "has no `gold`" in result.stderr


def test_a_workbook_is_exported_with_its_cells_as_they_were(encoder, index, tmp_path):
    (book := openpyxl.Workbook()).active.append(["name", "paid"])
    book.active.append(["Amazon", paid := datetime.datetime(2024, 3, 1)])
    book.save(path := tmp_path / "in.xlsx")
    source, formats = open_input(str(path), ReadOptions(), [])
    review = Review(
        Linker(encoder, index), source.rows(), Journal(tmp_path / "d.jsonl"), source.kept
    )
    assert review.page()["case"]["cells"][0]["value"] == "2024-03-01"
    review.decide(review.cases.ids[0], "amazon-river")
    review.export(path := tmp_path / f"out.{formats[0]}")
    row = dict(zip(*openpyxl.load_workbook(path).active.values, strict=True))
    assert (row["entity"], row["decided"], row["paid"]) == ("amazon-river", True, paid)
