import json
import random
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import Reference, dense, make_checkpoint, sentence, write_jsonl

from typevec import Encoder, Mention
from typevec.training import trainer
from typevec.training.network import Network
from typevec.training.settings import Settings

KINDS = {"animal": ["cat", "dog", "fox"], "metal": ["tin", "iron", "gold"]}
FAST = ("--learning-rate", 3e-3, "--head-learning-rate", 1e-2, "--device", "cpu")


def task(count, seed=0):
    """The types of "it" follow from a word of its context."""
    rng, rows = random.Random(seed), []
    for _ in range(count):
        kind = rng.choice(list(KINDS))
        text = f"it {sentence(rng, 2)} {(word := rng.choice(KINDS[kind]))}"
        rows.append({"text": text, "start": 0, "end": 2, "types": [kind], "gold": word})
    return rows


def mentions(rows):
    return [Mention(row["text"], 0, 2) for row in rows]


@pytest.fixture(scope="module")
def blank(tiny_checkpoint, tmp_path_factory):
    """An encoder's config and tokeniser, with no weights."""
    folder = tmp_path_factory.mktemp("blank")
    for name in ("config.json", "tokenizer.json"):
        shutil.copy(tiny_checkpoint / name, folder)
    return folder


def f1(cli, model):
    return json.loads(
        cli(
            "evaluate",
            "typing",
            write_jsonl("test.jsonl", task(100, 1)),
            "--model",
            model,
            "--json",
        ).stdout
    )["f1"]


@pytest.mark.parametrize("architecture", ["span", "pair"])
def test_a_tiny_model_learns_from_scratch_and_runs_the_same_in_onnx_runtime(
    architecture, cli, blank, monkeypatch
):
    trained, write = [], Network.write
    monkeypatch.setattr(
        Network, "write", lambda self, *more: trained.append(self) or write(self, *more)
    )
    data = write_jsonl("in.jsonl", task(600))
    log = cli(
        "train",
        data,
        "-o",
        "m",
        "--encoder",
        blank,
        "--architecture",
        architecture,
        "--epochs",
        6,
        *FAST,
    ).stderr
    assert "development F1 100.0" in log and f1(cli, "m") > 0.95
    items = mentions(task(20, 2))
    expected = trained[0].head(trained[0].pool(items)).sigmoid().detach().numpy()
    assert np.abs(dense(Encoder.load("m", precision="fp32"), items) - expected).max() < 1e-4
    card = Path("m/README.md").read_text()
    assert "F1 100.0%" in card and str(blank.parent) not in card


@pytest.mark.parametrize("loss", ["context", "mention"])
def test_labels_come_from_gold_entities_and_the_extra_losses_train(loss, cli, blank):
    entities = [
        {
            "name": word,
            "description": f"a {kind}",
            "aliases": ["it"],
            "categories": [f"{kind.title()}s of the world"],
        }
        for kind, words in KINDS.items()
        for word in words
    ]
    rows = [{key: value for key, value in row.items() if key != "types"} for row in task(600)]
    extras = ("--hyperlink-loss", loss, "--rival-weight", 1, "--augment", 0.2, "--epochs", 5)
    cli(
        "train",
        write_jsonl("in.jsonl", rows),
        "--entities",
        write_jsonl("e.jsonl", entities),
        "-o",
        "m",
        "--encoder",
        blank,
        *extras,
        *FAST,
    )
    encoder = Encoder.load("m")
    assert set(encoder.types) == {
        "animals",
        "metals",
        "animals of the world",
        "metals of the world",
    }
    vectors = encoder.embed(mentions(rows[:50]))
    assert all(
        vectors.top(at, 1)[0][0].startswith(row["types"][0]) for at, row in enumerate(task(50))
    )


@pytest.mark.parametrize("family", ["roberta", "distilbert"])
def test_going_on_from_a_model_keeps_it_and_adds_types(family, cli, tmp_path):
    checkpoint, items = make_checkpoint(tmp_path / "in", family), mentions(task(5))
    cli("export", checkpoint, "-o", "first")
    still = ("--learning-rate", 1e-12, "--head-learning-rate", 1e-12, "--epochs", 1)
    cli("train", write_jsonl("in.jsonl", task(40)), "-o", "m", "--model", "first", *still)
    encoder, reference = Encoder.load("m", precision="fp32"), Reference(checkpoint)
    assert set(encoder.types[200:]) == set(KINDS)
    assert (
        np.abs(dense(encoder, items)[:, :200] - [reference.span(m.text, 0, 2) for m in items]).max()
        < 1e-4
    )


def test_a_pair_model_is_distilled_into_a_span_model_without_labels(cli, blank):
    cli(
        "train",
        write_jsonl("in.jsonl", task(600)),
        "-o",
        "pair",
        "--encoder",
        blank,
        "--pooling",
        "mean",
        "--epochs",
        6,
        *FAST,
    )
    bare = [{key: row[key] for key in ("text", "start", "end")} for row in task(600, 3)]
    cli(
        "train",
        write_jsonl("bare.jsonl", bare),
        "-o",
        "span",
        "--encoder",
        blank,
        "--teacher",
        "pair",
        "--epochs",
        6,
        *FAST,
    )
    assert Encoder.load("span").model.spec.architecture == "span" and f1(cli, "span") > 0.95


def test_a_resumed_run_equals_an_unbroken_one(blank, tmp_path):
    data = [str(write_jsonl(tmp_path / "in.jsonl", task(150)))]
    settings, machine = (
        Settings(data, encoder=str(blank), epochs=2, augment=0.3),
        trainer.Machine("cpu", save_every=0),
    )

    def stop(done, total):
        if done > 0.7 * total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trainer.train(settings, tmp_path / "broken", machine, progress=stop)
    with pytest.raises(ValueError, match="another --seed"):
        trainer.train(
            Settings(data, encoder=str(blank), epochs=2, augment=0.3, seed=1),
            tmp_path / "broken",
            machine,
        )
    steps = []
    for name in ("broken", "whole"):
        trainer.train(
            settings, tmp_path / name, machine, progress=lambda *_, name=name: steps.append(name)
        )
    assert 0 < steps.count("broken") < steps.count("whole") / 2
    assert (tmp_path / "broken/weights.safetensors").read_bytes() == (
        tmp_path / "whole/weights.safetensors"
    ).read_bytes()
    assert not list(tmp_path.glob(".*"))


def test_two_processes_in_mixed_precision(cli, blank, monkeypatch):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    launch = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        2,
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        port,
    ]
    train = [
        "-m",
        "typevec",
        "train",
        write_jsonl("in.jsonl", task(640)),
        "--dev",
        "in.jsonl",
        "-o",
        "m",
        "--encoder",
        blank,
    ]
    subprocess.run(
        [
            sys.executable,
            *map(str, [*launch, *train, "--epochs", 10, "--precision", "bf16", *FAST]),
        ],
        check=True,
        timeout=200,
    )
    assert "| steps | 100 |" in Path("m/README.md").read_text() and f1(cli, "m") > 0.95


def test_data_without_labels_says_so(cli):
    data = write_jsonl("in.jsonl", [{"mention": "a"}])
    assert "nothing to train on" in cli("train", data, "-o", "m", status=1).stderr


def test_a_model_is_not_trained_to_copy_itself_and_keeps_its_length(cli, tiny_checkpoint):
    cli("export", tiny_checkpoint, "-o", "first", "--max-tokens", 256)
    bare = [{key: value for key, value in row.items() if key != "types"} for row in task(40)]
    entities = write_jsonl("e.jsonl", [{"name": n} for own in KINDS.values() for n in own])
    command = ("-o", "m", "--model", "first", "--entities", entities, "--epochs", 1)
    assert (
        "only copy itself" in cli("train", write_jsonl("a.jsonl", bare), *command, status=1).stderr
    )
    cli("train", write_jsonl("b.jsonl", task(40)), *command)
    assert Encoder.load("m").model.spec.max_tokens == 256
