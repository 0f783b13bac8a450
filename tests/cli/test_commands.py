import gzip
import json
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow.parquet as pq
import pytest
from support import EXAMPLES, dense, read_csv, read_jsonl, write_jsonl

from typevec import Mention, TypeVectors
from typevec.cli import display

MENTIONS, ENTITIES = EXAMPLES / "mentions.jsonl", EXAMPLES / "entities.jsonl"
SPANS = [
    Mention(r["text"], m["start"], m["end"]) for r in read_jsonl(MENTIONS) for m in r["mentions"]
]
GOLD = [m["gold"] for row in read_jsonl(MENTIONS) for m in row["mentions"]]


def test_link_from_a_file_of_entities_or_from_an_index(cli):
    direct = cli("link", MENTIONS, "--kb", ENTITIES)
    rows = read_jsonl(direct.stdout)
    assert [row["entity"] for row in rows] == GOLD
    assert list(rows[0]) == "id start end mention entity entity_name confidence candidates".split()
    assert "Done: 11 rows, 0 rejects" in direct.stderr and "on cpu in int8" in direct.stderr
    cli("index", "build", ENTITIES, "-o", "kb")
    assert cli("link", "-", "--kb", "kb", input=MENTIONS.read_bytes()).stdout == direct.stdout
    cli("link", MENTIONS, "--kb", "kb", "-o", "out.jsonl")
    assert read_jsonl(Path("out.jsonl")) == rows
    assert sorted(path.name for path in Path().iterdir()) == ["kb", "out.jsonl"]


def test_embed_in_every_format(cli, encoder):
    expected = encoder.embed(SPANS, top_k=3)
    for name in ("a.jsonl.gz", "a.json", "a.csv", "a.xlsx", "a.parquet", "shards/"):
        cli("embed", MENTIONS, "--top-k", 3, "-o", name)
    rows = read_jsonl(gzip.decompress(Path("a.jsonl.gz").read_bytes()).decode())
    assert json.loads(Path("a.json").read_text()) == rows
    assert [row["types"] for row in rows] == [
        pytest.approx(dict(expected.top(i))) for i in range(11)
    ]
    assert [row["type_3"] for row in read_csv("a.csv")] == [
        expected.top(i)[2][0] for i in range(11)
    ]
    assert next(openpyxl.load_workbook("a.xlsx").active.values) == tuple(read_csv("a.csv")[0])
    for name in ("a.parquet", "shards"):
        assert (TypeVectors.load(name).to_numpy() == expected.to_numpy()).all()
    cli("embed", MENTIONS, "--dense", "-o", "a.npy")
    assert (np.load("a.npy") == dense(encoder, SPANS)).all()


def test_an_entity_has_no_span(cli):
    row = read_jsonl(cli("embed", ENTITIES, "--limit", 1).stdout)[0]
    assert (row["id"], row["start"], row["end"]) == ("washington-state", None, None)


def test_a_sheet_comes_back_beside_its_links(cli):
    cli(
        "link",
        EXAMPLES / "sheet.csv",
        "--kb",
        ENTITIES,
        "--context-columns",
        "note",
        "-o",
        "out.csv",
    )
    rows = read_csv("out.csv")
    assert [row["entity"] for row in rows] == [
        "amazon-company",
        "siemens",
        "borg",
        "",
        "jaguar-cars",
        "",
    ]
    assert [{k: row[k] for k in ("name", "note", "amount")} for row in rows] == read_csv(
        EXAMPLES / "sheet.csv"
    )


def test_kept_columns_keep_their_values_and_never_run(cli):
    cells = ["=1+1", "+cmd", "@x", "-a", " =2", "-12", "+1.5e3", "007"]
    write_jsonl(
        "in.jsonl", [{"name": "Spain", "entity": cell, "=n": [1, {"a": None}]} for cell in cells]
    )
    command = ("link", "in.jsonl", "--kb", ENTITIES, "--keep", "entity,=n", "-o")
    for name in ("out.csv", "out.xlsx", "out.jsonl"):
        cli(*command, name)
    rows = read_csv("out.csv")
    assert [row["input_entity"] for row in rows] == [f"'{cell}" for cell in cells[:5]] + cells[5:]
    assert "'=n" in rows[0]
    assert all(
        cell.data_type != "f" for row in openpyxl.load_workbook("out.xlsx").active for cell in row
    )
    assert read_jsonl(Path("out.jsonl"))[0]["=n"] == [1, {"a": None}]


@pytest.mark.parametrize("name", ["empty.jsonl", "empty.csv"])
def test_an_empty_input_gives_a_valid_output(cli, name):
    Path(name).touch()
    for command in (["embed"], ["link", "--kb", ENTITIES, "--explain"]):
        for output in ("out.parquet", "out.json", "out.csv", "out.jsonl"):
            cli(*command, name, "-o", output)
        assert (
            pq.read_table("out.parquet").num_rows == 0
            and json.loads(Path("out.json").read_text()) == []
        )
        assert (
            Path("out.csv").read_text().startswith("id,start") and not Path("out.jsonl").read_text()
        )


def test_an_index_from_start_to_finish(cli, tiny_model):
    def nearest(name, *more):
        result = cli("search", "kb", "-", "--top", 2, *more, input=json.dumps({"name": name}))
        return read_jsonl(result.stdout)[0]["neighbors"]

    cli("embed", ENTITIES, "-o", "vectors.parquet")
    cli("index", "build", ENTITIES, "--vectors", "vectors.parquet", "-o", "kb")
    assert nearest("Seattle")[0]["entity"] == "seattle"
    Path("more.csv").write_text("id,name\nlisbon,Lisbon\nseattle,Tacoma\n")
    assert (
        "where the entity 'lisbon' comes"
        in cli(
            "index", "build", "more.csv", "--vectors", "vectors.parquet", "-o", "x", status=1
        ).stderr
    )
    cli("index", "add", "kb", "more.csv")
    assert nearest("Tacoma")[0] == {
        "entity": "seattle",
        "entity_name": "Tacoma",
        "cosine": pytest.approx(1),
    }
    cli("index", "remove", "kb", "seattle", "borg")
    assert (
        json.loads(cli("index", "info", "kb").stdout)["entities"] == len(read_jsonl(ENTITIES)) - 1
    )
    assert (
        "different models" in cli("search", "kb", MENTIONS, "--model", tiny_model, status=1).stderr
    )
    cli("index", "reembed", "kb", "--model", tiny_model)
    assert nearest("Lisbon", "--exact")[0]["entity"] == "lisbon"


def test_calibrate(cli):
    cli("index", "build", ENTITIES, "-o", "kb")
    write_jsonl("labels.jsonl", read_jsonl(MENTIONS) * 3)
    assert json.loads(cli("calibrate", "labels.jsonl", "--kb", "kb").stdout)["mentions"] == 33
    assert json.loads(cli("index", "info", "kb").stdout)["calibrated"]
    assert (
        "0 mentions with a `gold` are too few"
        in cli("calibrate", EXAMPLES / "sheet.csv", "--kb", "kb", status=1).stderr
    )


def test_types_export_and_info(cli, tiny_checkpoint):
    (row,) = read_jsonl(cli("types", "We flew to Paris.", "--mention", "Paris").stdout)
    assert (row["start"], row["mention"]) == (11, "Paris") and "city" in row["types"]
    assert read_jsonl(cli("types", "--find", "Tennis").stdout)[0]["type"] == "tennis"
    assert "passed" in cli("export", tiny_checkpoint, "-o", "m", "--target", "cuda").stderr
    assert "type " in cli("types", "Paris", "--model", "m").stdout
    assert json.loads(cli("info").stdout)["cpu"].startswith("usable")


def test_a_terminal_gets_tables_that_cannot_command_it(cli, monkeypatch):
    monkeypatch.setattr(display, "is_terminal", lambda: True)
    monkeypatch.setenv("COLUMNS", "200")
    write_jsonl("in.jsonl", [{"id": "[red]x\x1b[2J", "mention": "Spain"}])
    shown = cli("link", "in.jsonl", "--kb", ENTITIES, "--explain").stdout
    assert "[red]x" in shown and "\x1b" not in shown and "signals:" in shown
    assert "█" in cli("types", "Paris").stdout


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        (["embed", "missing.jsonl"], 1, "no such file"),
        (["embed", MENTIONS, "-o", "out.doc"], 1, "results go to"),
        (["link", MENTIONS], 1, "row 1: a mention with no candidates needs"),
        (["search", "missing", MENTIONS], 1, "no such index"),
        (["embed", MENTIONS, "--dense"], 2, ".npy"),
        (["embed", MENTIONS, "--top-k", 0], 2, "--top-k"),
        (["embed", MENTIONS, "--column", "body"], 2, "FIELD=COLUMN"),
        (["embed", MENTIONS, "--workers", 2], 2, "need -o"),
        (["types"], 2, "TEXT or --find"),
    ],
)
def test_exit_status(cli, args, status, message):
    assert message in cli(*args, status=status).stderr
    assert not list(Path().iterdir())


def test_benchmark_times_the_users_rows(cli, tiny_model):
    rows = write_jsonl(
        "rows.jsonl", [{"text": f"in Rome {n}", "mention": "Rome"} for n in range(9)]
    )
    kb = EXAMPLES / "entities.jsonl"
    result = cli("benchmark", rows, "--model", tiny_model, "--kb", kb, "--seconds", 0.02)
    (found,) = read_jsonl(result.stdout)
    assert found["tokens_a_row"] == 5 and found["where"] == "cpu in int8"
    assert found["rows_a_second"].keys() == {"end_to_end", "model_alone", "linked"}
    assert list(found["latency_ms"]) == ["1", "8"]
    assert "no mentions" in cli("benchmark", rows, "--limit", 0, status=1).stderr
