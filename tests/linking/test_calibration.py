import csv
import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import EXAMPLES, read_jsonl, write_jsonl

from typevec import Encoder, Entity, Index, Linker
from typevec.errors import FormatError, InputError
from typevec.linking.calibration import calibrate
from typevec.linking.labelled import Labelled
from typevec.linking.ranker import Ranker
from typevec.linking.signals.groups import Group
from typevec.training.ranking import fit


@pytest.fixture
def own_kb(cli, kb):
    return shutil.copytree(kb, "kb")


def habits(entities):
    """This user takes a name in lower case for no name at all."""
    return [
        row
        for e in entities
        for row in ({"name": e.name, "gold": e.id}, {"name": e.name.lower(), "gold": None})
    ] * 2


def write_labels(rows):
    with open("labels.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("Name", "Gold"), *rows])
    return "labels.csv"


def answers(cli, *names):
    rows = write_jsonl("in.jsonl", [{"name": name} for name in names])
    return [row["entity"] for row in read_jsonl(cli("link", rows, "--kb", "kb").stdout)]


def test_a_calibration_learns_keeps_its_labels_and_can_be_undone(cli, own_kb, entities):
    outcome = json.loads(
        cli("calibrate", write_jsonl("a.jsonl", habits(entities)), "--kb", "kb").stdout
    )
    assert outcome["accuracy_before"] < 0.7 and outcome["accuracy_after"] > 0.9
    assert answers(cli, "seattle", "Seattle") == [None, "seattle"]
    kept = read_jsonl(Path("kb", Index.load("kb").info()["labels"]))
    assert [(row["name"], row["gold"]) for row in kept] == [
        (*r.values(),) for r in habits(entities)
    ]
    cli("calibrate", "--undo", "--kb", "kb")
    assert answers(cli, "seattle") == ["seattle"] and not list(Path("kb").glob("labels*"))
    assert "no calibration to undo" in cli("calibrate", "--undo", "--kb", "kb", status=1).stderr
    cli("calibrate", "a.jsonl", "--kb", "kb")
    cli("index", "reembed", "kb")
    assert answers(cli, "seattle") == ["seattle"]
    assert json.loads(cli("calibrate", "--kb", "kb").stdout) == outcome


def test_a_blank_is_no_label_and_nil_is_one(cli, own_kb, entities):
    rows = [(e.name, e.id) for e in entities] + [(f"{e.name} ", "") for e in entities] * 3
    labels = write_labels([*rows, ("Hartwell Joinery", "NIL")])
    outcome = json.loads(cli("calibrate", labels, "--kb", "kb").stdout)
    assert (outcome["mentions"], outcome["unlabelled"]) == (27, 78)
    assert answers(cli, *(e.name for e in entities)) == [e.id for e in entities]
    report = json.loads(cli("evaluate", "linking", labels, "--kb", "kb", "--json").stdout)
    assert (report["mentions"], report["nil"], report["gold_not_in_kb"]) == (27, 1, 0)


def test_labels_that_would_ruin_an_index_leave_it_alone(cli, own_kb, entities):
    said = cli(
        "calibrate", write_labels([(e.name, e.name) for e in entities]), "--kb", "kb", status=1
    )
    assert "give ids and not names" in said.stderr
    said = cli("calibrate", write_labels([(e.name, "NIL") for e in entities] * 4), "--kb", "kb")
    assert "own names" in said.stderr and not json.loads(said.stdout)["installed"]
    assert not Index.load("kb").info()["calibrated"]


def test_calibrate_reports_what_link_delivers_for_names_that_the_model_cannot_read(encoder):
    rng = random.Random(0)
    names = ["".join(rng.choices("ᚠᚢᚦᚨᚱᚲᚷᚹᚺᚾᛁᛃ", k=7)) for _ in range(60)]
    linker = Linker(encoder, Index.build(map(Entity, names[:45]), encoder))
    rows = [
        {"mention": n[:5], "text": f"We met {n[:5]} there.", "gold": n if n in names[:45] else None}
        for n in names
    ]

    def accuracy():
        return np.mean(
            [a.entity == row["gold"] for a, row in zip(linker.link(rows), rows, strict=True)]
        )

    before, outcome = accuracy(), calibrate(linker, rows)
    assert outcome["accuracy_before"] == pytest.approx(before, abs=1e-4)
    assert accuracy() >= outcome["accuracy_after"] - 0.02
    with pytest.raises(InputError, match="too few"):
        calibrate(linker, rows[:5])


def test_a_resumed_job_refuses_another_ranker(cli, own_kb, entities):
    command = ("link", EXAMPLES / "mentions.jsonl", "--kb", "kb", "-o", "out/")
    cli(*command)
    cli("calibrate", write_jsonl("a.jsonl", habits(entities)), "--kb", "kb")
    assert "another ranker" in cli(*command, status=1).stderr


def test_the_fit_recovers_the_odds_that_made_the_labels(tmp_path):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(24_000, 3)).astype("f4")
    truth = 2 * values[:, 0] - 2 * np.abs(values[:, 1])
    chosen = (np.c_[truth.reshape(-1, 3), np.zeros(8000)] + rng.gumbel(size=(8000, 4))).argmax(
        axis=1
    )
    groups = {"name": Group(np.ones(24_000, bool), ("a", "b", "c"), values)}
    labelled = Labelled(
        np.arange(24_000) // 3, (chosen[:, None] == np.arange(3)).ravel(), chosen == 3, groups
    )
    fit([(labelled, 1)], 500).save(tmp_path)
    assert np.abs(labelled.scores(Ranker.load(tmp_path)) - truth)[truth > -3].mean() < 0.3
    content = bytearray((tmp_path / "ranker.safetensors").read_bytes())
    content[-9] ^= 1
    (tmp_path / "ranker.safetensors").write_bytes(content)
    with pytest.raises(FormatError, match="damaged"):
        Ranker.load(tmp_path)


def test_a_model_of_ones_own_gets_a_ranker(cli, tiny_model):
    """Its types are random, so the ranker has to learn not to go by them."""
    shutil.copytree(tiny_model, "model")
    rows, rng = read_jsonl(EXAMPLES / "mentions.jsonl"), random.Random(0)
    labels = write_jsonl(
        "a.jsonl",
        [r | {"text": f"{r['text']} {n}"} for n, r in enumerate(rng.choices(rows, k=500))],
    )
    command = ("fit", labels, "--kb", EXAMPLES / "entities.jsonl")
    assert "one of your own" in cli(*command, status=1).stderr
    outcome = json.loads(cli(*command, "--model", "model").stdout)
    assert outcome["installed"] and outcome["accuracy_after"] > outcome["accuracy_before"]
    assert Linker(Encoder.load("model")).ranker.key != Ranker.load().key


def test_the_closing_line_counts_the_answers(cli, kb):
    rows = write_jsonl(
        "in.jsonl", [{"name": n} for n in ("Siemens", "Mercury", "Xqzt", "Wwvv", "Jjkk")]
    )
    for output in ((), ("-o", "out.csv")):
        said = cli("link", rows, "--kb", kb, *output).stderr
        assert "2 linked, 3 NIL" in said and "doubtful" in said and "Most are NIL" in said
