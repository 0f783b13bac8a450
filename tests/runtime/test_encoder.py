import itertools
import multiprocessing
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import Reference, dense, make_checkpoint, mention_rows, sentence

from typevec import Encoder, Entity, Mention, TypeVectors, export_model
from typevec.errors import DeviceError, InputError, ModelError
from typevec.export.cache import Graphs
from typevec.export.parity import check_items
from typevec.export.sources import load_model
from typevec.runtime import devices
from typevec.runtime.sessions import Session, top_types

MENTIONS = [Mention(**row) for row in mention_rows(60)]


def test_the_built_in_model_reads_context(encoder):
    team = Mention("Washington beat Dallas 31-20 in the final game of the NFL season.", 0, 10)
    vectors = encoder.embed([team, Entity("Paris", "The capital of France.")])
    assert encoder.precision == "int8"
    assert dict(vectors.top(0, 30))["teams"] > 0.9 and dict(vectors.top(1, 30))["city"] > 0.9


@pytest.mark.parametrize("precision", ["int8", "fp32"])
def test_a_row_is_the_same_alone_and_in_a_batch(precision):
    encoder, items = Encoder.load(precision=precision, device="cpu"), check_items()
    alone = np.concatenate([dense(encoder, [item]) for item in items])
    assert np.abs(dense(encoder, items) - alone).max() <= 1e-5


def test_long_pairs_too_are_the_same_alone_and_in_a_batch(tiny_checkpoint, tmp_path):
    export_model(tiny_checkpoint, tmp_path / "pair", pooling="mean")
    encoder, rng = Encoder.load(tmp_path / "pair", precision="int8"), random.Random(0)
    items = [Entity("name", sentence(rng, words)) for words in range(1, 260, 3)]
    alone = np.concatenate([dense(encoder, [item]) for item in items])
    assert np.abs(dense(encoder, items) - alone).max() <= 1e-5


def test_a_mention_deep_in_a_book_has_its_context(encoder):
    filler = "The weather was mild and nothing happened. " * 20_000
    ends = [
        "The jaguar hunts deer in the forests of Brazil.",
        "The Jaguar is a British luxury car.",
    ]
    cat, car = encoder.embed(
        [Mention(filler + e, len(filler) + 4, len(filler) + 10) for e in ends]
    ).to_numpy()
    assert cat[encoder.types.index("mammals")] > 0.5 > car[encoder.types.index("mammals")]


def test_top_k_is_the_top_of_the_dense_vector(tiny):
    everything, vectors = dense(tiny, MENTIONS), tiny.embed(MENTIONS, top_k=5)
    assert (vectors.type_ids == np.argsort(-everything)[:, :5]).all()
    kept = np.where(everything >= np.sort(everything)[:, [-5]], everything, 0)
    assert np.allclose(vectors.to_numpy(), kept, atol=1e-6)
    assert (vectors.to_scipy().toarray() == vectors.to_numpy()).all()
    assert np.allclose(tiny.embed(MENTIONS, top_k=10**6).to_numpy(), everything, atol=1e-6)
    strong = tiny.embed(MENTIONS, top_k=200, min_probability=0.6).to_numpy()
    assert ((strong > 0) == (everything >= 0.6)).all()


def test_vectors_survive_a_file(tiny, tmp_path):
    vectors = tiny.embed(MENTIONS, min_probability=0.9)
    vectors.save(tmp_path / "v.parquet")
    loaded = TypeVectors.load(tmp_path / "v.parquet")
    assert (loaded.to_numpy() == vectors.to_numpy()).all()
    assert (loaded.types, loaded.origin) == (vectors.types, vectors.origin)
    assert tiny.embed([]).to_numpy().shape == (0, 200)


def test_an_endless_stream_is_read_a_little_ahead_and_in_order(tiny):
    drawn = itertools.count()
    endless = (MENTIONS[next(drawn) % 60] for _ in itertools.count())
    chunks = list(itertools.islice(tiny.stream(endless), 3))
    rows = sum(map(len, chunks))
    assert next(drawn) <= rows + len(chunks[0]) + 1  # the row after a chunk tells where it ends
    expected = tiny.embed(MENTIONS).to_numpy()[np.arange(rows) % 60]
    assert np.allclose(TypeVectors.concatenate(chunks).to_numpy(), expected, atol=1e-6)


def test_threads_share_an_encoder(tiny):
    with ThreadPoolExecutor(6) as pool:
        parts = list(pool.map(lambda m: tiny.embed([m]), MENTIONS))
    assert np.allclose(
        TypeVectors.concatenate(parts).to_numpy(), tiny.embed(MENTIONS).to_numpy(), atol=1e-6
    )


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_child_can_use_its_parents_encoder(tiny):
    items = MENTIONS + [Mention(**row) for row in mention_rows(200, 1)]
    expected = tiny.embed(items).type_ids, tiny.embed(items[:1]).type_ids

    def child():
        assert all((tiny.embed(items[: len(ids)]).type_ids == ids).all() for ids in expected)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(20)
    assert process.exitcode == 0


def test_entities_go_to_the_entity_model(tiny_checkpoint, tmp_path):
    other = make_checkpoint(tmp_path, "bert", seed=1)
    both = Encoder.load(tiny_checkpoint, entity_model=other, precision="fp32")
    found = dense(both, [Entity("Rome"), Mention("Rome", 0, 4), Entity("Oslo")])
    first, second = Reference(tiny_checkpoint), Reference(other)
    expected = [second.span("Rome", 0, 4), first.span("Rome", 0, 4), second.span("Oslo", 0, 4)]
    assert np.abs(found - expected).max() < 1e-4
    with pytest.raises(ModelError, match="different types"):
        Encoder.load(entity_model=other)


def test_out_of_memory_halves_the_batch(tiny_model, tiny, monkeypatch):
    expected, run, room = dense(tiny, MENTIONS), Session.run, 60

    def cramped(session, feed, request, outputs):
        if feed["input_ids"].size > room:
            raise RuntimeError("Failed to allocate memory for requested buffer of size 1")
        return run(session, feed, request, outputs)

    encoder = Encoder.load(tiny_model, precision="fp32")
    monkeypatch.setattr(Session, "run", cramped)
    assert np.abs(dense(encoder, MENTIONS) - expected).max() < 1e-5
    room = 0
    with pytest.raises(DeviceError, match="even one row"):
        encoder.embed(MENTIONS)


def test_a_vector_that_is_not_finite_is_recomputed_or_reported(tiny_model, tiny, monkeypatch):
    encoder, run = Encoder.load(tiny_model, precision="int8", top_k=16), Session.run
    expected, failing = tiny.embed(MENTIONS).to_numpy(), "int8"

    def overflowing(session, feed, request, outputs):
        run(session, feed, request, outputs)
        if failing in str(session.raw._model_path):
            outputs[-1][:] = np.nan

    monkeypatch.setattr(Session, "run", overflowing)
    assert np.abs(encoder.embed(MENTIONS).to_numpy() - expected).max() < 1e-5
    failing = "cpu"
    with pytest.raises(ModelError, match="'Rome'.*not finite"):
        encoder.embed([Entity("Rome")])


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_an_overflow_inside_the_graph_shows_in_its_probabilities(
    precision, tiny_checkpoint, tmp_path
):
    checkpoint = shutil.copytree(tiny_checkpoint, tmp_path / "in")
    weights, rome = load_file(checkpoint / "model.safetensors"), 4199
    weights["embeddings.word_embeddings.weight"][rome] = 3e38
    weights["embeddings.position_embeddings.weight"][2] = 3e38
    save_file(weights, checkpoint / "model.safetensors")
    engine = Graphs(load_model(checkpoint)).engine(devices.CPU, precision)
    with pytest.raises(ModelError, match="'in Rome'.*not finite"):
        engine.submit([Entity("in Oslo"), Entity("in Rome")], top_types(4)).result()


def test_a_named_device_is_never_replaced(monkeypatch):
    monkeypatch.setattr(devices, "why_no_cuda", lambda *_: "there is no GPU")
    for options in [{"device": d} for d in ("cuda", "cuda:1", "tensorrt")] + [
        {"precision": "fp16"}
    ]:
        with pytest.raises(DeviceError, match="there is no GPU"):
            Encoder.load(**options)
    with pytest.raises(ModelError, match="int8 or fp32, not fp16"):
        Encoder.load(device="cpu", precision="fp16")


def test_wrong_items_are_named(tiny):
    with pytest.raises(InputError, match="row 0: a row must be an object"):
        tiny.embed([3])


def test_running_needs_no_torch_and_sends_no_telemetry():
    script = """
import os, sys
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
sys.modules["torch"] = sys.modules["transformers"] = None
import typevec
assert "onnxruntime" not in sys.modules and os.environ["ORT_DISABLE_TELEMETRY"] == "1"
print(len(typevec.Encoder.load().embed([typevec.Entity("Paris")])))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1\n"
