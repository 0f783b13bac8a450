"""No command destroys a file by accident, or answers from a damaged one."""

import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support import EXAMPLES, mention_rows, read_jsonl, write_jsonl, zero_the_middle

from typevec import Encoder, Index, Mask, Rules, TypeVectors
from typevec.errors import FormatError, InputError
from typevec.files.source import Source

MENTIONS, ENTITIES = EXAMPLES / "mentions.jsonl", EXAMPLES / "entities.jsonl"
BAD = {"text": "a", "start": 0, "end": 9}


def typevec(*args):
    return [sys.executable, "-m", "typevec", *map(str, args)]


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_an_empty_input_replaces_no_index_and_a_replacement_is_told(cli, kb, encoder):
    shutil.copytree(kb, "kb")
    Path("empty.csv").write_text("name\n")
    before = contents()
    for source in ("empty.csv", "-"):
        said = cli("index", "build", source, "-o", "kb", input="", status=1).stderr
        assert "kb stays as it is, with 26 entities" in said
    with pytest.raises(InputError, match="stays as it is"):
        Index.build([], encoder).save("kb")
    assert contents() == before
    assert (
        "which had 26 entities" in cli("index", "build", ENTITIES, "--limit", 2, "-o", "kb").stderr
    )
    assert "which had 2 entities" in cli("index", "reembed", kb, "-o", "kb").stderr


@pytest.mark.parametrize(
    "command",
    [
        "link in.jsonl --kb cat -o cat/a.csv",
        "link in.jsonl --kb cat/*.csv -o hard-link.csv",
        "link in.jsonl --kb kb -o kb/typevec-index.json",
        "search kb in.jsonl -o kb/typevec-index.json",
        "embed in.jsonl -o kb/typevec-index.json",
        "embed in.jsonl --model model -o model/tokenizer.json",
        "embed in.jsonl -o x.jsonl --rejects x.jsonl",
        "embed in.jsonl -o out/ --rejects out/bad.jsonl",
        "index add kb cat --rejects cat/a.csv",
        "index build cat --vectors v.parquet -o new --rejects v.parquet",
        "evaluate linking in.jsonl --kb cat --errors cat/a.csv",
        "evaluate linking in.jsonl --kb kb --errors x.jsonl --rejects x.jsonl",
        "reduce *.jsonl --kb kb --keep 9 -o in.jsonl",
        "train in.jsonl --entities cat/a.csv -o new --rejects cat/a.csv",
    ],
)
def test_no_output_destroys_another_file(cli, kb, tiny_model, command):
    shutil.copytree(kb, "kb")
    shutil.copytree(tiny_model, "model", ignore=shutil.ignore_patterns("onnx"))
    shutil.copy(MENTIONS, "in.jsonl")
    Path("cat").mkdir()
    Path("cat/a.csv").write_text("name\nSpain\n")
    os.link("cat/a.csv", "hard-link.csv")
    Path("v.parquet").write_text("mine")
    before = contents()
    said = cli(*command.split(), status=1).stderr
    assert any(cause in said for cause in ("is an input", "is a part of", "both written"))
    assert contents() == before


def test_a_file_behind_a_redirection_is_an_input_too(cli):
    original = write_jsonl(Path("in.jsonl"), [{"name": "Spain"}]).read_bytes()
    with open("in.jsonl") as file:
        assert subprocess.call(typevec("embed", "-", "-o", "in.jsonl"), stdin=file) == 1
    with open("in.jsonl", "a") as file:
        assert subprocess.call(typevec("embed", "in.jsonl"), stdout=file) == 1
    assert Path("in.jsonl").read_bytes() == original


def test_rejects_are_kept_and_delete_nothing(cli, tiny_model):
    Path("keep.jsonl").write_text("mine")
    cli("embed", MENTIONS, "-o", "out.jsonl", "--rejects", "keep.jsonl")
    assert Path("keep.jsonl").read_text() == "mine"
    write_jsonl("in.jsonl", [BAD, *mention_rows(3000)])
    command = typevec("embed", "in.jsonl", "--skip-bad", "--model", tiny_model)
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
    assert [row["input"] for row in read_jsonl(Path("typevec.rejects.jsonl"))] == [BAD]


@pytest.mark.parametrize("change", ["cut short", "overwritten"])
def test_an_input_that_changes_gives_no_row_of_its_new_content(change, tmp_path):
    path = tmp_path / "in.csv"
    path.write_text("name\n" + "Old Name\n" * 50_000)
    rows = Source(path, "embed").rows(lambda bad: None)
    seen = {next(rows).items[0].name}
    if change == "cut short":
        os.truncate(path, 200_001)
    else:
        path.write_text("name\n" + "New Name\n" * 50_001)
    with pytest.raises(InputError, match="in.csv: it changed while"):
        for row in rows:
            seen.add(row.items[0].name)
    assert seen == {"Old Name"}


def test_a_damaged_cache_is_built_again(cli, tiny_checkpoint, monkeypatch):
    monkeypatch.setenv("TYPEVEC_CACHE", "cache")
    command = ("embed", MENTIONS, "--model", tiny_checkpoint)
    expected = cli(*command).stdout
    for damage in (lambda f: zero_the_middle(f, f.stat().st_size // 4), Path.unlink):
        for pattern in ("graphs/*int8*/*.data", "checks/**/*.json", "models/*/weights*"):
            damage(next(Path("cache").glob(pattern)))
            assert cli(*command).stdout == expected


def test_damage_to_a_model_to_vectors_and_to_shards_is_found(cli, tiny_model):
    shutil.copytree(tiny_model, "model")
    command = ("embed", write_jsonl("in.jsonl", mention_rows(300)), "--model", "model", "-o")
    cli(*command, "out/", "--shard-size", 100)
    expected = TypeVectors.load("out").to_numpy()
    zero_the_middle("out/part-00000001.parquet")
    with pytest.raises(FormatError, match="damaged"):
        TypeVectors.load("out")
    os.truncate("out/part-00000000.parquet", 99)
    assert "it is made again" in cli(*command, "out/").stderr
    assert (TypeVectors.load("out").to_numpy() == expected).all()
    zero_the_middle("model/weights.safetensors")
    assert "this model is damaged" in cli(*command, "other/", status=1).stderr


def test_vectors_of_other_descriptions_are_refused(cli):
    cli("embed", ENTITIES, "-o", "vectors.parquet")
    entities = read_jsonl(ENTITIES)
    entities[7]["description"] += "."
    command = ("index", "build", write_jsonl("in.jsonl", entities), "--vectors", "vectors.parquet")
    assert "another description of 'jaguar-cat'" in cli(*command, "-o", "kb", status=1).stderr


def test_sigterm_leaves_no_temporary_index(cli):
    Path("scratch").mkdir()
    command, env = typevec("link", "-", "--kb", ENTITIES), os.environ | {"TMPDIR": "scratch"}
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=env, **pipes) as process:
        process.stdin.write(b'{"name": "Spain"}\n')
        process.stdin.flush()
        next(line for line in process.stderr if b"Running on" in line)
        process.send_signal(signal.SIGTERM)
        process.wait(60)
    assert process.returncode and not list(Path("scratch").iterdir())


@pytest.mark.parametrize("command", ["embed in.jsonl -o out.xlsx", "index add kb in.jsonl"])
def test_a_full_disk_is_named(cli, kb, command):
    """A limit on a file's size stands in for it."""
    shutil.copytree(kb, "kb")
    write_jsonl("in.jsonl", [{"name": f"Firm {number}"} for number in range(300)])
    limit = 1_000_000 if "xlsx" in command else 100_000
    result = subprocess.run(
        typevec(*command.split()),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1 and "File too large" in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr and len(Index.load("kb")) == 26


def test_a_silent_hub_is_not_waited_for(cli, tiny_model):
    stored = Path("hub/models--someone--tiny")
    shutil.copytree(tiny_model, stored / "snapshots" / ("a" * 40))
    (stored / "refs").mkdir()
    (stored / "refs/main").write_text("a" * 40)
    with socket.create_server(("127.0.0.1", 0)) as hub:
        env = {k: v for k, v in os.environ.items() if "proxy" not in k.lower() and "HF_" not in k}
        env |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.getsockname()[1]}", "HF_HUB_CACHE": "hub"}
        command = typevec("types", "Paris", "--model", "someone/tiny")
        result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert "type " in result.stdout and "Using the copy of someone/tiny" in result.stderr


def test_a_type_may_be_spelt_alike_everywhere(index):
    masked = Encoder.load(mask=Mask({"Cities": 1, "RIVERS": 0.5}))
    assert {*masked.mask.weights} == {masked.types[index.type_id(n)] for n in ("city", "rivers")}
    rules = Rules.parse('[[rule]]\nmention = "x"\nset = { cities = 1 }')
    assert Encoder.load(rules=rules).embed([{"mention": "x"}]).top(0, 1) == [("city", 1)]
    with pytest.raises(InputError, match="lists 'city' twice"):
        Encoder.load(mask=Mask({"City": 1, "city": 0.5}))
