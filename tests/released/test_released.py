"""What release 0.1.0 stored still opens whole, and its manual's programs still run."""

import json
import re
import shlex
import tarfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from support import read_jsonl, write_jsonl

from typevec import Encoder, Index, Linker, TypeVectors

MENTIONS, ENTITIES = "examples/mentions.jsonl", "examples/entities.jsonl"


@pytest.fixture(autouse=True)
def _unpacked(cli):
    with tarfile.open(Path(__file__).with_name("0.1.0.tar.xz")) as archive:
        archive.extractall(filter="data")


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def assert_same_neighbours(cli, kb):
    found = read_jsonl(cli("search", kb, MENTIONS, "--top", 3).stdout)
    for row, expected in zip(found, read_jsonl(Path(f"{kb}-neighbors.jsonl")), strict=True):
        cosines = [[own["cosine"] for own in r["neighbors"]] for r in (row, expected)]
        assert cosines[0] == pytest.approx(cosines[1], abs=0.03)  # int8 differs between processors


def test_an_index_migrates_without_a_model_and_keeps_its_changes(cli, monkeypatch, caplog):
    vectors = sorted(file.read_bytes() for file in Path("kb").rglob("values.npy"))
    with monkeypatch.context() as patch:
        patch.setattr(Encoder, "pipeline", None)
        index = Index.load("kb")
    assert "carried over only in part" in caplog.text
    assert json.loads(Path("kb/typevec-index.json").read_text())["format_version"] == 2
    assert sorted(file.read_bytes() for file in Path("kb").rglob("values.npy")) == vectors
    assert len(index) == 26 and "queen-band" not in index
    assert index["oslo"].aliases == {"Christiania": 3} and index.info()["calibrated"]
    assert not any(b"Queen (band)" in own for own in contents("kb").values())
    assert_same_neighbours(cli, "kb")
    assert_same_neighbours(cli, "masked-kb")


def test_a_calibration_keeps_most_of_its_effect(cli):
    found = read_jsonl(cli("link", "labels.jsonl", "--kb", "kb").stdout)
    expected = read_jsonl(Path("kb-links.jsonl"))
    assert (
        sum(a["entity"] == b["entity"] for a, b in zip(found, expected, strict=True)) >= 75
    )  # half without it


def test_a_read_only_index_opens_and_stays_as_it_is(cli):
    Path("kb").chmod(0o555)
    before = contents("kb")
    assert_same_neighbours(cli, "kb")
    rows = write_jsonl("in.jsonl", [{"name": "Christiania"}])
    assert read_jsonl(cli("link", rows, "--kb", "kb").stdout)[0]["entity"] == "oslo"
    assert contents("kb") == before


def test_a_failed_migration_leaves_the_old_index(monkeypatch):
    before = contents("kb")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            "typevec.index.store.commit", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt)
        )
        Index.load("kb")
    assert contents("kb") == before


def test_a_model_keeps_its_vectors_and_its_scoring_weights(cli, caplog):
    command = ("embed", MENTIONS, "--model", "model", "--top-k", 8, "--precision", "fp32")
    expected = [
        pytest.approx(row["types"], abs=1e-4) for row in read_jsonl(Path("model-vectors.jsonl"))
    ]
    assert [row["types"] for row in read_jsonl(cli(*command).stdout)] == expected
    encoder = Encoder.load("model")
    linker = Linker(encoder, Index.build([*Index.load("masked-kb")], encoder))
    assert [own.entity for own in linker.link([{"name": "seattle"}, {"name": "Seattle"}])] == [
        None,
        "seattle",
    ]
    assert "`typevec fit` makes new ones" in caplog.text


def test_vectors_and_a_mask_build_an_index(cli):
    vectors, rows = TypeVectors.load("vectors.parquet"), read_jsonl(Path("vectors.jsonl"))
    assert [dict(vectors.top(at, 128)) for at in range(26)] == [
        pytest.approx(r["types"]) for r in rows
    ]
    cli("index", "build", ENTITIES, "--vectors", "vectors.parquet", "-o", "new")
    entities = read_jsonl(Path(ENTITIES))
    entities[7]["description"] = "A British maker of cars."
    command = ("index", "build", write_jsonl("in.jsonl", entities), "--vectors", "vectors.parquet")
    assert "another description of 'jaguar-cat'" in cli(*command, "-o", "new", status=1).stderr
    cli("index", "build", ENTITIES, "--mask", "mask.tsv", "--top-k", 32, "-o", "masked")
    assert Index.load("masked").header.mask == Index.load("masked-kb").header.mask


def test_an_unfinished_job_goes_on_unless_its_answers_would_differ(cli):
    before = {path: own for path, own in contents("embed-job").items() if path.suffix == ".parquet"}
    common = ("rows.jsonl", "--shard-size", 10, "--skip-bad", "-o")
    assert "40 from an earlier run" in cli("embed", *common, "embed-job/", "--top-k", 8).stderr
    assert (
        contents("embed-job").items() >= before.items() and len(TypeVectors.load("embed-job")) == 59
    )
    assert len({tuple(pq.read_schema(file).names) for file in Path("embed-job").iterdir()}) == 1
    last = sorted(Path("embed-job").iterdir())[-1]
    assert json.loads(pq.read_schema(last).metadata[b"job"])["settings"]["--overlap"] == "long"
    assert "it is redone" in cli("link", *common, "link-job/", "--kb", "kb").stderr
    cli("link", *common, "whole/", "--kb", "kb")
    assert pq.read_table("link-job").equals(pq.read_table("whole"))


def test_the_manuals_python_runs(capsys):
    names = {}
    Path("kb").rename("first-kb")
    exec(
        "\n".join(re.findall(r"```python\n(.*?)```", Path("docs/python.md").read_text(), re.S)),
        names,
    )
    assert names["link"].entity == "Paris" and names["links"]["entity"].to_pylist() == ["Lyon"]
    assert "[('Lyon', 0." in capsys.readouterr().out


def test_the_manuals_commands_run(cli, tiny_model):
    """All but those that need a GPU, a dump, a checkpoint or a running server."""
    entities, mentions = read_jsonl(Path(ENTITIES)), read_jsonl(Path(MENTIONS))
    write_jsonl(
        "entities.jsonl", [*entities, {"id": "Q42", "name": "a"}, {"id": "Q64", "name": "b"}]
    )
    write_jsonl("mentions.jsonl", mentions)
    write_jsonl("labelled.jsonl", mentions * 3)
    Path("more.csv").write_text("name\nLisbon\n")
    pages = [
        Path(f"docs/{name}.md").read_text()
        for name in ("README", "files", "masks-and-rules", "indexes", "linking")
    ]
    blocks = "".join(
        block for page in pages for block in re.findall(r"```sh\n(.*?)```", page, re.S)
    )
    commands = re.findall(r"typevec (?:index|link|search|reduce|calibrate) [^\[\n]*$", blocks, re.M)
    for command in commands:
        command = command.replace("--model other", f"--model {tiny_model}").replace("INDEX", "kb")
        cli(*shlex.split(command, comments=True)[1:])
    assert (
        len(commands) == 11
        and Path("linked.xlsx").exists()
        and Index.load("kb").info()["calibrated"]
    )
