"""The steps of gpu.py that ask whether a path gives the right answer. Each raises if it does not."""

import json
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path
from xml.etree import ElementTree

import gpu_data
import numpy as np
import workloads
from common import Json, write_rows
from contestant import cosines
from gpu_runner import CHECKOUT
from gpu_steps import Place, Skipped
from safetensors.numpy import load_file, save_file

from typevec import Encoder, Mention
from typevec.export.parity import check_items, measure
from typevec.runtime import devices
from typevec.runtime.engine import Engine
from typevec.runtime.sessions import Session, top_types


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)


def need_gpu(place: Place) -> None:
    if place.rehearsal:
        raise Skipped("only a GPU can run it")


def need_torch_on(place: Place) -> None:
    if not place.rehearsal:
        import torch

        if not torch.cuda.is_available():
            raise Skipped("this PyTorch sees no GPU")


def agreement(found: list[Json], expected: list[Json]) -> float:
    """The mean cosine of two lists of top types, which may end in different ones."""
    mean = cosines(found, expected)["mean"]
    require(mean >= 0.995, f"the vectors' mean cosine is {mean:.4f}")
    return mean


def command(*arguments: object) -> None:
    line = [sys.executable, "-m", "typevec", *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True)
    print(done.stderr, file=sys.stderr)
    last = done.stderr.strip().rpartition("\n")[2]
    require(not done.returncode, f"`{arguments[0]}` ended with status {done.returncode}. {last}")


def device(place: Place) -> Json:
    found = devices.choose_device(place.device)
    return {"device": str(found), "hardware": found.hardware}


def tests(place: Place) -> Json:
    report = place.work / "tests.xml"
    line = [sys.executable, "-m", "pytest", "tests/gpu/test_on_gpu.py", "-k", "not tensorrt"]
    line += [f"--junitxml={report}", f"--basetemp={place.work / 'tests'}", "-pno:cacheprovider"]
    status = subprocess.run(line, cwd=CHECKOUT).returncode
    cases = ElementTree.parse(report).findall(".//testcase")
    failures = [
        f"{case.get('name')}: {bad.get('message')}"
        for case in cases
        for bad in case
        if bad.tag in ("failure", "error")
    ]
    require(not status, "; ".join(failures) or f"pytest ended with status {status}")
    skipped = [own.get("message") for case in cases for own in case.findall("skipped")]
    if len(skipped) == len(cases):
        raise Skipped(f"every test was skipped: {skipped[0]}")
    return {"passed": len(cases) - len(skipped), "skipped": len(skipped)}


def parity(place: Place, model: str | None = None) -> Json:
    """Each CUDA graph of a built-in model against fp32 on the CPU."""
    runner = Encoder.load(model, device=place.device).mentions
    graphs, found = runner.graphs, {}
    exact = graphs.engine(devices.CPU, "fp32")
    forms = [("cuda", "fp16"), ("cuda", "fp32"), ("packed", "fp16")]
    for kind, precision in forms[:1] if place.rehearsal else forms:
        engine = Engine(graphs.sequencer, graphs.path(kind, precision), runner.device)
        own = measure(engine, exact, "fp16")
        require(own.passed, f"the {kind} graph in {precision}: {own}")
        found[f"{kind} {precision}"] = own.mean
    return {"cosine": min(found.values()), "graphs": found}


def tensorrt(place: Place) -> Json:
    """The second start must find the engine that the first one built, and leave it as it is."""
    need_gpu(place)
    folder = gpu_data.folder(place, "6-layer") / "typevec"

    def start() -> tuple[Json, dict[Path, int]]:
        encoder = Encoder.load(folder, device="tensorrt")
        encoder.embed(gpu_data.mentions("6-layer", 100))
        runner, files = encoder.mentions, place.work.glob("cache/tensorrt/*/*")
        checked = asdict(runner.graphs.parity("tensorrt", runner.device))
        return checked, {file: file.stat().st_mtime_ns for file in files}

    checked, built = start()
    require(start()[1] == built, "the second start built the engine again")
    return {"cosine": checked["mean"]}


def plain_text(place: Place) -> Json:
    texts = [*{item.text: None for item in check_items() if isinstance(item, Mention)}]
    texts += [own["text"] for own in gpu_data.documents(1 if place.rehearsal else 600)]
    encoder = Encoder.load(device=place.device)
    found, expected = (
        {(m.id, m.start, m.end) for m in own.find(texts)}
        for own in (encoder, Encoder.load(device="cpu", precision="fp32"))
    )
    same = len(found & expected) / len(found | expected)
    require(
        same >= (0.9 if place.rehearsal else 0.98), f"only {same:.1%} of the spans are the same"
    )
    require(len(encoder.embed(texts)) == len(found), "`embed` and `find` give other mentions")
    return {"same": same, "spans": len(expected)}


def overflow(place: Place) -> Json:
    """One word's embedding is past fp16's range, and the parity check does not hold that word."""
    folder = place.work / "overflowing"
    workloads.write_checkpoint("tiny", folder)
    word = json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"]["zebra"]
    weights = load_file(folder / "model.safetensors")
    weights["embeddings.word_embeddings.weight"][word, 0] = 1e6
    save_file(weights, folder / "model.safetensors")
    items = [*gpu_data.mentions("short", 20), Mention("The zebra ran.", 4, 9)]
    encoder = Encoder(replace(Encoder.load(folder, device=place.device).mentions, precision="fp16"))
    _, unchecked = encoder.engines[0].submit(items, top_types(8)).unchecked()
    rows = int((~np.isfinite(unchecked)).any(axis=1).sum())
    require(rows, "the overflow did not show in the graph's output")
    exact = Encoder.load(folder, device="cpu", precision="fp32")
    tops = (gpu_data.top_types(own, items[-1:] + items) for own in (encoder, exact))
    return {"rows": rows, "cosine": agreement(*tops)}


def out_of_memory(place: Place) -> Json:
    """ONNX Runtime gets less than a full batch needs. Filling the card would harm its other users."""
    need_gpu(place)
    items, encoder = gpu_data.mentions("short", 2000), Encoder.load(device=place.device)
    expected, engine = gpu_data.top_types(encoder, items), encoder.engines[0]
    limit = {"gpu_mem_limit": 160 << 20, "arena_extend_strategy": "kSameAsRequested"}
    engine._sessions[1, None] = Session(engine._graph, engine.device, **limit)
    before, found = engine.policy.tokens, gpu_data.top_types(encoder, items)
    require(engine.policy.tokens < before, "no batch ran out of memory")
    return {"tokens": engine.policy.tokens, "cosine": agreement(found, expected)}


def several_devices(place: Place) -> Json:
    import pyarrow.parquet as pq

    if not place.rehearsal and len(devices.gpu_names()) < 2:
        raise Skipped("there is one GPU")
    names, count = ("cpu,cpu", 24) if place.rehearsal else ("cuda:0,cuda:1", 4800)
    source = write_rows(place.work / "several.jsonl", gpu_data.documents(count))
    output = place.work / "several"
    command("embed", source, "-o", f"{output}/", "--device", names, "--shard-size", count // 2)
    shards = [pq.read_table(file) for file in sorted(output.glob("*.parquet"))]
    found = [
        [row for shard in shards for row in shard[column].to_pylist()]
        for column in ("type_ids", "probabilities")
    ]
    encoder = Encoder.load(device=place.device)
    expected = gpu_data.top_types(encoder, gpu_data.mentions("documents", count))
    return {"shards": len(shards), "cosine": agreement(found, expected)}


def training(place: Place) -> Json:
    """The teacher runs in ONNX Runtime, beside PyTorch in one process."""
    need_torch_on(place)
    items = gpu_data.mentions("short", 16 if place.rehearsal else 320)
    rows = ({"text": m.text, "start": m.start, "end": m.end, "types": [m.words]} for m in items)
    source, output = write_rows(place.work / "train.jsonl", rows), place.work / "trained"
    start = gpu_data.folder(place, "6-layer") / "typevec"
    options = ["--epochs", 1, "--batch-size", 16, "--device", place.device]
    command("train", source, "-o", output, "--model", start, *options)
    before, after = (Encoder.load(own, device=place.device) for own in (start, output))
    moved = float(np.abs(after.hidden(items) - before.hidden(items)).max())
    require(moved > 0, "training left the encoder as it was")
    return {"examples": len(items)}
