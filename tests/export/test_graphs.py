import argparse
import json
import shutil

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file, save_file
from support import PACKAGE, TYPES, Reference, dense, make_checkpoint

from typevec import Encoder, Entity, Mention, export_model
from typevec.errors import FormatError, InputError, ModelError
from typevec.export import parity
from typevec.export.cache import Graphs
from typevec.model.folder import Model
from typevec.runtime.devices import CPU
from typevec.runtime.engine import Engine
from typevec.runtime.sessions import LOGITS
from typevec.vectors import sigmoid

MENTIONS = [
    Mention("Toyota will close its plant near Melbourne in March.", 33, 42),
    Mention("Serena Williams won.", 0, 15),
    Mention("The Danube flows through Vienna and Budapest on its way to the Black Sea.", 4, 10),
]
LISBON = Entity("Lisbon", "The capital of Portugal.")
FAMILIES = ["bert", "roberta", "xlm-roberta", "distilbert"]


@pytest.mark.parametrize("family", [*FAMILIES, "modernbert"])
def test_a_span_model_matches_pytorch(family, tmp_path):
    checkpoint = make_checkpoint(tmp_path / "in", family)
    checked = export_model(checkpoint, tmp_path / "out", targets=["cpu", "cuda", "tensorrt"])
    assert [graph.parity.passed for graph in checked] == [True, True, True]
    encoder, reference = Encoder.load(tmp_path / "out", precision="fp32"), Reference(checkpoint)
    assert (encoder.model.spec.bert is None) == (family == "modernbert")
    expected = [reference.span(m.text, m.start, m.end) for m in MENTIONS]
    expected += [
        reference.pair(LISBON.name, LISBON.description, "span"),
        reference.span("Rome", 0, 4),
    ]
    assert np.abs(dense(encoder, [*MENTIONS, LISBON, Entity("Rome")]) - expected).max() < 1e-4


@pytest.mark.parametrize("pooling", ["cls", "mean"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_pair_model_matches_pytorch(family, pooling, tmp_path):
    checkpoint = make_checkpoint(tmp_path / "in", family)
    export_model(checkpoint, tmp_path / "out", pooling=pooling)
    encoder, reference = Encoder.load(tmp_path / "out", precision="fp32"), Reference(checkpoint)
    expected = [reference.pair(m.words, m.text, pooling) for m in MENTIONS]
    expected.append(reference.pair(LISBON.name, LISBON.description, pooling))
    assert np.abs(dense(encoder, [*MENTIONS, LISBON]) - expected).max() < 1e-4


@pytest.mark.parametrize("activation", ["gelu", "gelu_new", "relu"])
def test_the_gpu_graphs_compute_the_same_with_padded_shapes(activation, tmp_path):
    checkpoint = make_checkpoint(tmp_path / "in", "bert", hidden_act=activation)
    export_model(checkpoint, tmp_path / "out")
    graphs, reference = Graphs(Model.load(tmp_path / "out")), Reference(checkpoint)
    expected = [reference.span(m.text, m.start, m.end) for m in MENTIONS]
    for kind, precision, limit in [
        ("cpu", "fp32", 1e-4),
        ("cuda", "fp32", 1e-4),
        ("cuda", "fp16", 1e-2),
        ("tensorrt", "fp32", 1e-4),
        ("tensorrt", "fp16", 1e-2),
    ]:
        engine = Engine(graphs.sequencer, graphs.path(kind, precision), CPU)
        engine.policy = type(engine.policy)(4096, 64, 128, "few")
        assert np.abs(sigmoid(engine.submit(MENTIONS, LOGITS).result()[0]) - expected).max() < limit


@pytest.mark.parametrize("mean", [False, True])
def test_the_papers_checkpoint(mean, tiny_checkpoint, tmp_path):
    import torch

    reference = Reference(tiny_checkpoint)
    reference.head["bias"] = 0
    state = {f"module.encoder.{k}": v for k, v in reference.encoder.state_dict().items()}
    state["module.encoder.embeddings.position_ids"] = torch.arange(512)[None]
    state["module.classifier.linear.weight"] = torch.tensor(reference.head["weight"])
    args = argparse.Namespace(
        model_type="bert-large", avg_pooling=mean, device=torch.device("cuda")
    )
    optimizer = torch.optim.AdamW(reference.encoder.parameters()).state_dict()
    torch.save({"state_dict": state, "optimizer_enc": optimizer, "args": args}, tmp_path / "m.pt")
    (tmp_path / "types.txt").write_text("\n".join([*TYPES, "one too many"]))
    export_model(
        tmp_path / "m.pt",
        tmp_path / "out",
        types=tmp_path / "types.txt",
        encoder=str(tiny_checkpoint),
    )
    encoder = Encoder.load(tmp_path / "out", precision="fp32")
    expected = [reference.pair(m.words, m.text, "mean" if mean else "cls") for m in MENTIONS]
    assert list(encoder.types) == TYPES
    assert np.abs(dense(encoder, MENTIONS) - expected).max() < 1e-4


class _Opens:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_checkpoint_runs_no_code(tiny_checkpoint, tmp_path):
    import torch

    torch.save({"state_dict": {}, "args": _Opens(tmp_path / "made")}, tmp_path / "m.pt")
    with pytest.raises(ModelError, match="not one of the paper's"):
        export_model(tmp_path / "m.pt", tmp_path / "out", types=tiny_checkpoint / "types.txt")
    assert [path.name for path in tmp_path.iterdir()] == ["m.pt"]


def test_a_graph_that_fails_parity_is_refused(tiny_checkpoint, tmp_path, caplog):
    """One huge activation, which nothing reads, leaves int8 no levels for the others."""
    checkpoint = shutil.copytree(tiny_checkpoint, tmp_path / "in")
    weights = load_file(checkpoint / "model.safetensors")
    for layer in (0, 1):
        weights[f"encoder.layer.{layer}.intermediate.dense.bias"][0] = 1e6
        weights[f"encoder.layer.{layer}.output.dense.weight"] *= 10
        weights[f"encoder.layer.{layer}.output.dense.weight"][:, 0] = 0
    save_file(weights, checkpoint / "model.safetensors")
    checked = export_model(checkpoint, tmp_path / "out", targets=["cpu", "cuda"])
    assert [graph.parity.passed for graph in checked] == [False, False]
    assert sorted(g.name[:9] for g in (tmp_path / "out/onnx").iterdir()) == [
        "cpu-fp32-",
        "cuda-fp32",
    ]
    assert Encoder.load(tmp_path / "out", device="cpu").precision == "fp32"
    assert "fails the parity check" in caplog.text
    with pytest.raises(ModelError, match="fails the parity check"):
        Encoder.load(tmp_path / "out", precision="int8")


def test_parity_limits():
    assert parity.Parity("int8", 0.99, 0.95).passed and parity.Parity("fp16", 0.999, 0.9).passed
    assert not any(
        parity.Parity(*figures).passed
        for figures in [("int8", 0.989, 0.98), ("int8", 0.999, 0.949), ("fp16", 0.9989, 0.9989)]
    )
    assert {"Toyota", "Melbourne", "Moscow"} <= {
        getattr(i, "words", "") for i in parity.check_items()
    }


def test_the_fingerprint_follows_weights_and_types_only(tiny_checkpoint, tiny_model, tmp_path):
    origin = Encoder.load(tiny_model, precision="int8").origin
    assert Encoder.load(tiny_checkpoint, precision="fp32").origin == origin
    renamed = shutil.copytree(tiny_model, tmp_path / "renamed")
    (renamed / "types.txt").write_text("\n".join(["other", *TYPES[1:]]))
    assert Model.load(renamed).fingerprint != origin.model
    assert Encoder.load(make_checkpoint(tmp_path / "other", "bert", seed=1)).origin != origin


def test_our_own_folder_exports_again_and_in_int8(tiny_model, tiny, tmp_path):
    export_model(tiny_model, tmp_path / "copy", targets=["cuda"])
    assert Model.load(tmp_path / "copy").fingerprint == tiny.origin.model
    export_model(tiny_model, tmp_path / "small", int8_weights=True)
    small = Encoder.load(tmp_path / "small", precision="fp32")
    assert 0 < np.abs(dense(small, MENTIONS) - dense(tiny, MENTIONS)).max() < 0.05
    with pytest.raises(InputError, match="exists"):
        export_model(tiny_model, tmp_path / "copy")


def test_bad_models_are_named(tiny_checkpoint, tiny_model, tmp_path):
    with pytest.raises(ModelError, match="lacks config.json"):
        Encoder.load(tmp_path)
    with pytest.raises(ModelError, match="no such model"):
        Encoder.load(tmp_path / "missing")
    (tmp_path / "few.txt").write_text("a\nb\n")
    with pytest.raises(ModelError, match="200 rows, but there are 2 type names"):
        export_model(tiny_checkpoint, tmp_path / "out", types=tmp_path / "few.txt")
    broken = shutil.copytree(tiny_model, tmp_path / "broken")
    (broken / "weights.safetensors").write_bytes(b"short")
    with pytest.raises(FormatError, match="damaged"):
        Encoder.load(broken)
    (broken / "typevec-model.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(FormatError, match="newer typevec"):
        Encoder.load(broken)


def test_what_ships():
    assert sum(file.stat().st_size for file in (PACKAGE / "builtin").iterdir()) <= 30e6
    probe = onnx.load(PACKAGE / "runtime" / "product.onnx")
    assert [node.op_type for node in probe.graph.node] == ["MatMulInteger"]


def test_int8_copes_with_a_channel_that_is_far_larger_than_the_rest(tiny_checkpoint, tmp_path):
    """As most trained encoders have. One scale for all channels would leave the others 3 levels."""
    checkpoint = shutil.copytree(tiny_checkpoint, tmp_path / "in")
    weights = load_file(checkpoint / "model.safetensors")
    weights["embeddings.LayerNorm.bias"][0] = 150
    weights["encoder.layer.0.attention.output.dense.bias"][0] = -150
    for part in ("query", "key", "value"):
        weights[f"encoder.layer.0.attention.self.{part}.weight"][:, 0] /= 150
    save_file(weights, checkpoint / "model.safetensors")
    found, reference = (
        dense(Encoder.load(checkpoint, precision="int8"), MENTIONS),
        Reference(checkpoint),
    )
    assert np.abs(found - [reference.span(m.text, m.start, m.end) for m in MENTIONS]).max() < 0.05


def test_int8_is_not_calibrated_on_the_text_that_checks_it():
    def texts(items):
        return {getattr(item, "text", None) or item.name for item in items}

    assert not texts(parity.read_items("calibration.txt")) & texts(parity.check_items())
