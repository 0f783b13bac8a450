import random
from pathlib import Path

import numpy as np
import pytest
import torch
from support import EXAMPLES, mention_rows, read_jsonl, sentence, write_jsonl

from typevec import Encoder, Entity, Index, Linker, Mention, TypevecError
from typevec.export.checkpoint import to_bert
from typevec.files.memory import as_rows
from typevec.model.folder import FAST, Model
from typevec.training import shallow
from typevec.training.network import Network, from_typevec

MENTIONS = [
    mention
    for row in as_rows(read_jsonl(EXAMPLES / "mentions.jsonl"), "link")
    for mention in row.items
]


def cosines(first, second):
    first, second = first.to_numpy(), second.to_numpy()
    return (first * second).sum(1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)


@pytest.fixture(scope="module")
def deep(tiny_model, tmp_path_factory):
    """Four random layers, each of which changes the vectors."""
    import transformers

    torch.manual_seed(0)
    tiny = Model.load(tiny_model)
    config = to_bert(tiny)[0] | {"num_hidden_layers": 4, "initializer_range": 0.1}
    encoder = transformers.BertModel(transformers.BertConfig(**config), add_pooling_layer=False)
    network = Network(
        encoder, tiny.tokenizer, tiny.types, {"architecture": "span", "pooling": "span"}
    )
    network.write(folder := tmp_path_factory.mktemp("deep"))
    return folder


def test_a_shallow_copy_learns_the_vectors_and_reads_its_teachers_index(cli, deep, monkeypatch):
    monkeypatch.setattr(shallow, "_TAGGED_TEXTS", 100)
    rows = mention_rows(700)
    command = "train", write_jsonl("in.jsonl", rows[:600]), "--model", deep, "--layers", 2
    cli(*command, "-o", "idle", "--epochs", 0.05, "--learning-rate", 1e-9)
    command = *command[:3], "idle", "--teacher", *command[3:]
    assert "development cosine" in cli(*command, "-o", "copy", "--learning-rate", 5e-3).stderr
    unseen = [Mention(row["text"], row["start"], row["end"]) for row in rows[600:]]
    teacher, idle, copy = (Encoder.load(own, precision="fp32") for own in (deep, "idle", "copy"))
    before, after = (
        np.mean((own.hidden(unseen) - teacher.hidden(unseen)) ** 2) for own in (idle, copy)
    )
    assert after < 0.6 * before
    assert copy.model.spec.bert.layers == 2 and copy.mentions.graphs.tagger
    assert "mean cosine" in Path("copy/README.md").read_text()

    rng = random.Random(0)
    index = Index.build([Entity(sentence(rng, 2), id=str(n)) for n in range(20)], teacher)
    assert index.search(copy.embed(unseen), 3)[0].shape == (100, 3)
    with pytest.raises(TypevecError, match="different models"):
        Linker(Encoder.load("fast"), index)

    Index.build([*index], copy, folder="kb")
    Path("copy").rename("moved")
    index = Index.load("kb")
    assert len(Linker(Encoder.for_index(index, deep), index).link(unseen)) == 100


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--layers", 2], "needs --model"),
        (["--layers", 6, "--model", "built-in"], "give 2 to 5"),
        (["--layers", 2, "--model", "built-in", "--max-tokens", 64], "takes no --max-tokens"),
        (["--layers", 2, "--model", "built-in", "--teacher", "fast"], "is a copy of"),
    ],
)
def test_a_shallow_copy_that_cannot_be_made_is_refused(cli, options, message):
    rows = write_jsonl("in.jsonl", mention_rows(40))
    assert message in cli("train", rows, "-o", "m", *options, status=1).stderr


def test_the_fast_model_is_small_and_computes_what_pytorch_does():
    assert sum(file.stat().st_size for file in FAST.iterdir()) < 8e6
    fast = Encoder.load("fast", precision="fp32")
    encoder, tokenizer, model = from_typevec(fast.model)
    network = Network(encoder, tokenizer, model.types, {"architecture": "span", "pooling": "span"})
    with torch.no_grad():
        assert fast.hidden(MENTIONS) == pytest.approx(
            network.eval().pool(MENTIONS).numpy(), abs=1e-4
        )


def test_the_fast_model_stands_for_the_built_in_one(encoder, index):
    fast = Encoder.load("fast", device="cpu")
    assert fast.precision == "int8" and fast.origin.stands_for == encoder.model.fingerprint
    assert cosines(fast.embed(MENTIONS), encoder.embed(MENTIONS)).mean() > 0.8
    assert [m.words for m in fast.find(["Siemens will build trains in Brazil."])] == [
        "Siemens",
        "Brazil",
    ]
    links = ([link.entity for link in Linker(own, index).link(MENTIONS)] for own in (fast, encoder))
    assert next(links) == next(links)


def test_an_index_holds_the_vectors_of_one_model(cli, encoder, kb):
    Index.load(kb).save("kb")
    lyon = Entity("Lyon", "A city in France.")
    with pytest.raises(TypevecError, match="different models"):
        Index.load("kb").add([lyon], Encoder.load("fast"))
    more = write_jsonl("more.jsonl", [{"name": lyon.name, "description": lyon.description}])
    cli("index", "add", "kb", more, "--model", "fast")
    assert Index.load("kb").search(encoder.embed([lyon]), 1)[1][0, 0] == pytest.approx(1, abs=1e-5)

    cli("index", "build", EXAMPLES / "entities.jsonl", "-o", "quick", "--model", "fast")
    assert (quick := Index.load("quick")).info()["model"] == "fast"
    assert Encoder.for_index(quick).model.folder == FAST
    assert Encoder.for_index(quick, "built-in").entities.source == "fast"


def test_a_folder_called_fast_is_taken_only_if_it_is_a_model(cli, tiny_model):
    Path("fast").mkdir()
    assert Encoder.load("fast").model.folder == FAST
    cli("export", tiny_model, "-o", "fast")
    assert Encoder.load("fast").types == Model.load(tiny_model).types
