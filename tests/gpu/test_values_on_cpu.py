"""What the GPU paths compute, checked where there is no GPU."""

import copy
import re
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, parser
from support import dense, make_checkpoint

from typevec import export_model
from typevec.errors import DeviceError
from typevec.export.cache import Graphs
from typevec.export.sources import load_model
from typevec.model.folder import Model
from typevec.runtime import batches, devices
from typevec.runtime.devices import CPU
from typevec.runtime.engine import Engine, gpu_policy
from typevec.runtime.gpu import replay
from typevec.runtime.sessions import LOGITS, NOT_FOR_TENSORRT, Session, top_types
from typevec.support.turns import Turns
from typevec.vectors import sigmoid

# The packed operator as its specification defines it: a token attends to those within its bounds.
PACKED_ATTENTION = """
<domain: "test", opset_import: ["": 24, "com.microsoft": 1]>
PackedMultiHeadAttention <num_heads> (query, key, value, bias, offsets, bounds) => (out) {
    zero = Constant <value_ints = [0]> ()
    one = Constant <value_ints = [1]> ()
    both = Constant <value_ints = [0, 1]> ()
    first = Constant <value_int = 0> ()
    step = Constant <value_int = 1> ()
    shape = Shape(query)
    count = Gather(shape, first)
    position = Range(first, count, step)
    column = Unsqueeze(position, one)
    wide_bounds = Cast <to = 7> (bounds)
    past = GreaterOrEqual(column, wide_bounds)
    passed = Cast <to = 7> (past)
    row = ReduceSum(passed, one)
    across = Transpose(row)
    same = Equal(row, across)
    mask = Unsqueeze(same, both)
    q = Unsqueeze(query, zero)
    k = Unsqueeze(key, zero)
    v = Unsqueeze(value, zero)
    attended = Attention <q_num_heads: int = @num_heads, kv_num_heads: int = @num_heads> (q, k, v, mask)
    out = Squeeze(attended, zero)
}
"""


@pytest.fixture
def packed(graphs, tmp_path):
    path = shutil.copytree(graphs.path("packed", "fp32").parent, tmp_path / "g") / "model.onnx"
    model = onnx.load(path, load_external_data=False)
    for node in model.graph.node:
        if node.op_type == "PackedMultiHeadAttention":
            node.domain = "test"
    model.functions.append(parser.parse_function(PACKED_ATTENTION))
    model.opset_import.append(helper.make_opsetid("test", 1))
    onnx.save(model, path)
    return path


def test_the_packed_graph(packed, graphs, cases):
    (logits,) = Engine(graphs.sequencer, packed, CPU).submit(cases[0], LOGITS).result()
    assert np.abs(sigmoid(logits) - cases[1]).max() < 1e-4


def test_a_packed_sessions_first_run_is_alone_and_later_ones_are_not(packed, graphs, cases):
    session, sequences = Session(packed, CPU), graphs.sequencer(cases[0][:1])
    feed = batches.feed(sequences, np.arange(1), gpu_policy("packed", 128), session.inputs)
    later, alone = threading.Barrier(2, timeout=60), []

    def run(binding):
        alone.append(is_first := session._first_run.locked() and not alone)
        if not is_first:
            later.wait()

    session.raw.run_with_iobinding = run
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: session.run(feed, LOGITS, session.room_for(LOGITS, 1)), range(3)))
    assert alone == [True, False, False]


@pytest.mark.parametrize(
    "message",
    [
        "CUDA failure 2: out of memory",
        "CUDA error cudaErrorMemoryAllocation",
        "CUBLAS failure 3: the resource allocation failed",
        "CUBLAS failure 3: CUBLAS_STATUS_ALLOC_FAILED",
        "CUDNN failure 4003: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "Error Code 2: OutOfMemory (no further information)",
        "Failed to allocate memory for requested buffer of size 1024",
        "Available memory of 0 is smaller than requested bytes of 1024",
    ],
)
def test_each_librarys_words_for_a_full_gpu(message):
    assert devices.is_out_of_memory(RuntimeError(message))
    assert not devices.is_out_of_memory(RuntimeError("an illegal memory access was encountered"))


def test_a_process_that_has_pytorch_captures_only_if_asked(monkeypatch):
    monkeypatch.setattr(replay, "is_own_process", lambda: True)
    monkeypatch.setitem(sys.modules, "torch", sys.modules.get("torch"))
    monkeypatch.delenv("TYPEVEC_CUDA_GRAPHS", raising=False)
    assert not replay.may_capture()
    monkeypatch.setenv("TYPEVEC_CUDA_GRAPHS", "1")
    assert replay.may_capture()


def test_token_offsets_list_real_tokens_and_then_padding():
    feed = {"input_ids": np.zeros((3, 4)), "lengths": np.array([1, 2, 4]), "pooled_tokens": [5, 8]}
    packed = batches._packing(feed)
    assert packed["token_offset"].tolist() == [[0, 4, 5, 8], [9, 10, 11, 1], [2, 3, 6, 7]]
    assert packed["token_bounds"].tolist() == [0, 1, 3, 7]
    assert packed["pooled_tokens"].tolist() == [2, 3]


def replaying(graphs):
    """On a CPU the bound buffers are used as on a GPU, and each replay is a plain run on them."""
    graph = graphs.path("cuda", "fp32")
    engine = Engine(graphs.sequencer, graph, CPU, padded=graph)
    engine.policy, engine.workers = gpu_policy("cuda", 128), 99
    return engine


@pytest.mark.parametrize("size", [1, 3, 7])
def test_replays_follow_their_inputs(size, graphs, cases):
    engine, (mentions, expected) = replaying(graphs), cases
    for _ in range(4):
        calls = [mentions[at : at + size] for at in range(0, len(mentions), size)]
        found = [engine.submit(call, top_types(5)).result() for call in calls]
    ids, probabilities = map(np.concatenate, zip(*found, strict=True))
    assert 0 < len(engine._replays._captures) <= 8
    assert (ids == np.argsort(-expected)[:, :5]).all()
    assert np.abs(probabilities - np.take_along_axis(expected, ids, 1)).max() < 1e-4


def test_a_capture_that_ignores_new_inputs_is_not_used(graphs, cases, monkeypatch, caplog):
    send = replay._Block.send
    monkeypatch.setattr(replay._Block, "send", lambda b, arrays: send(b, batches.blank(arrays)))
    engine = replaying(graphs)
    for _ in range(5):
        (logits,) = engine.submit(cases[0][:1], LOGITS).result()
        assert np.abs(sigmoid(logits) - cases[1][:1]).max() < 1e-4
    assert caplog.text.count("without CUDA graphs") == 1


def test_a_capture_waits_for_other_calls_and_they_for_it():
    turns, events = Turns(), []

    def take(turn, name):
        with turn:
            events.append(name)

    with turns.shared(0), turns.shared(0):
        capture = threading.Thread(target=take, args=(turns.alone(), "capture"))
        capture.start()
        while not turns._door.locked():
            pass
        later = threading.Thread(target=take, args=(turns.shared(0), "later"))
        later.start()
        later.join(0.05)
        events.append("first")
    capture.join(), later.join()
    assert events == ["first", "capture", "later"]


def test_every_batch_lies_within_tensorrts_profile(graphs, cases):
    policy = batches.BatchPolicy(600, 7, 128, rows=5)
    sequences, profile = graphs.sequencer(cases[0]), batches.profile(policy)
    feeds = [batches.feed(sequences, v, policy) for v in batches.plan(sequences, policy)]
    for shapes in [profile["opt"], *({name: a.shape for name, a in f.items()} for f in feeds)]:
        assert shapes.keys() == profile["min"].keys()
        for name, shape in shapes.items():
            assert (np.clip(shape, profile["min"][name], profile["max"][name]) == shape).all()


@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_tensorrt_rtx_builds_the_graph(family, tmp_path):
    trt = pytest.importorskip("tensorrt_rtx")
    checkpoint = make_checkpoint(tmp_path / "in", family)
    export_model(checkpoint, tmp_path / "out", targets=["tensorrt"])
    model = onnx.load(Graphs(Model.load(tmp_path / "out")).path("tensorrt", "fp16"))
    assert {node.domain for node in model.graph.node} == {""}
    # What ONNX Runtime hands to TensorRT: all up to the operators that stay with CUDA.
    assert sum(node.op_type in NOT_FOR_TENSORRT for node in model.graph.node) == 2
    profile = batches.profile(gpu_policy("tensorrt", 128))
    model = onnx.utils.Extractor(model).extract_model(list(profile["min"]), ["logits", "hidden"])

    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network()
    reader = trt.OnnxParser(network, logger)
    assert reader.parse(model.SerializeToString()), reader.get_error(0)
    config, shapes = builder.create_builder_config(), builder.create_optimization_profile()
    for name in profile["min"]:
        shapes.set_shape(name, *(profile[which][name] for which in ("min", "opt", "max")))
    config.add_optimization_profile(shapes)
    assert builder.build_serialized_network(network, config).nbytes > 0


def test_a_tensorrt_engine_is_cached_by_model_gpu_and_version(graphs, monkeypatch):
    was_cached, policy = [], gpu_policy("tensorrt", 128)

    def build(session, graph, device, trt_engine_cache_path, **options):
        engine = Path(trt_engine_cache_path, "engine")
        was_cached.append(engine.exists())
        engine.touch()
        assert "input_ids:1024x128," in options["trt_profile_max_shapes"]

    monkeypatch.setattr(Session, "__init__", build)
    one, other = graphs.path("tensorrt", "fp16"), graphs.path("tensorrt", "fp32")
    uses = [(one, "A", 1), (one, "A", 1), (one, "B", 1), (one, "A", 2), (other, "A", 1)]
    for graph, gpu, version in uses:
        monkeypatch.setattr(devices, "gpu_names", lambda gpu=gpu: (gpu,))
        monkeypatch.setattr(devices, "tensorrt_version", lambda version=version: version)
        Session.with_tensorrt(graph, devices.Device("tensorrt", 0), policy)
    assert was_cached == [False, True, True, *[False, True] * 3]  # each is built, then opened
    monkeypatch.setattr(Session, "__init__", lambda *_, **__: None)
    with pytest.raises(DeviceError, match="could not build"):
        Session.with_tensorrt(other, devices.Device("tensorrt", 0), gpu_policy("tensorrt", 64))


@pytest.mark.parametrize("family", ["bert", "distilbert"])
def test_tensorrts_profile_names_only_what_the_graph_reads(family, tmp_path, monkeypatch):
    graph = Graphs(load_model(make_checkpoint(tmp_path, family))).path("tensorrt", "fp16")
    profiles = []

    def build(session, graph, device, trt_engine_cache_path, **options):
        Path(trt_engine_cache_path, "engine").touch()
        profiles.extend(options.values())

    monkeypatch.setattr(Session, "__init__", build)
    Session.with_tensorrt(graph, CPU, gpu_policy("tensorrt", 128))
    expected = {"input_ids", "lengths", "pooled_tokens", "spans"}
    expected |= {"segment_ids"} if family == "bert" else set()
    assert [set(re.findall(r"(\w+):", own)) for own in profiles] == [expected] * 6


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_halves_for_plain_text(precision, encoder):
    graphs, texts = encoder.mentions.graphs, ["Siemens left.", "Björn Borg flew to Brazil in May."]
    halves = graphs.halves("cuda", precision, None)
    other = copy.copy(encoder)
    other.engines = [
        Engine(graphs.sequencer, graphs.path("cuda", precision), CPU, halves=lambda: halves)
    ]
    assert [own.words for own in other.find(texts)] == ["Siemens", "Björn Borg", "Brazil"]
    assert np.abs(dense(other, texts) - dense(other, other.find(texts))).max() < 0.01
