"""The steps of gpu.py that are timed. Each takes as many rows as the machine does in a few seconds."""

import json
import os
import statistics
from functools import partial

import gpu_data
from common import Json, seconds
from contestant import Measures, cosines, shared_texts
from gpu_checks import agreement, command, need_gpu, need_torch_on, require
from gpu_steps import Place, Skipped

from typevec import Encoder, Index
from typevec.benchmark import timing
from typevec.runtime.engine import Engine
from typevec.runtime.sessions import top_types
from typevec.support import storage
from typevec.support.processes import usable_cores

_MOST_ROWS = 200_000
_MOST_PEER_ROWS = 8192  # a peer returns every type, which for 60,000 is 2 GB
_LINKING_SECONDS = 35


def contest(place: Place, name: str, workload: str) -> Json:
    """One contestant of the suite: the median of three rounds, and the latency of one mention."""
    is_ours, folder = name.startswith("typevec"), gpu_data.folder(place, workload)
    if name == "sentence-transformers":
        need_torch_on(place)
        name += " fp32" if place.rehearsal else " fp16"
    most = gpu_data.PARITY_ROWS if place.rehearsal else _MOST_ROWS if is_ours else _MOST_PEER_ROWS
    rows, one_pass = gpu_data.rows(workload, most), is_ours and workload == "documents"
    parts = shared_texts({"rows": rows, "tuning": rows[-2048:], "calibration": []})
    setup = {"folder": folder, "device": place.device, "threads": usable_cores()}
    own = Measures(name, one_pass, parts | setup)
    expected = (
        _exact_top("fast" if name == "typevec fast" else None, place)
        if one_pass
        else json.loads((folder / "expected.json").read_text())
    )
    cosine = cosines(own.top(len(expected[0])), expected)["mean"]
    require(cosine > 0.95, f"its vectors' mean cosine with fp32 is {cosine:.4f}")
    batch_size = None if place.rehearsal or is_ours else own.tune(0.15)
    for _ in range(0 if place.rehearsal else 2):  # the first also starts the tokenising processes
        own.rows = rows[: timing.rows_for(own.contestant.embed, rows, 1)]
    rounds, calls = (1, 3) if place.rehearsal else (3, 50)
    return {
        "rows": len(own.rows),
        "batch_size": batch_size,
        "cosine": cosine,
        "rate": len(own.rows) / statistics.median(own.end_to_end() for _ in range(rounds)),
        "model_alone": len(own.rows) / own.model_alone(),
        **timing.percentiles(own.latencies(1, calls, 0)),
    }


def _exact_top(model: str | None, place: Place) -> list[Json]:
    count = gpu_data.SENTENCES if place.rehearsal else gpu_data.PARITY_ROWS
    exact = Encoder.load(model, device="cpu", precision="fp32")
    return gpu_data.top_types(exact, gpu_data.mentions("documents", count))


def linked(place: Place) -> Json:
    """The whole command with its defaults, start-up included, on ever more rows while time allows."""
    import pyarrow.parquet as pq

    source, output = place.work / "documents.jsonl", place.work / "links"
    line = ["link", source, "--kb", place.work / "index", "-o", f"{output}/"]
    line += ["--device", "cpu"] * place.rehearsal
    total, left, runs = source.read_bytes().count(b"\n"), _LINKING_SECONDS, []
    limit = min(total, 1000)
    while True:
        storage.remove(output)
        took = timing.elapsed(command, *line, "--limit", limit)
        rows = sum(pq.read_metadata(shard).num_rows for shard in output.glob("*.parquet"))
        require(rows == limit * gpu_data.SENTENCES, f"{limit} documents gave {rows} links")
        runs.append({"rows": rows, "seconds": took})
        left -= took
        # At most half of the time left at first, since a short run is mostly start-up.
        more = min(total, int(limit * left / took / (2 if len(runs) == 1 else 1)))
        if more < 1.5 * limit:
            entities = len(Index.load(place.work / "index"))
            return {"rate": rows / took, "rows": rows, "entities": entities, "runs": runs}
        limit = more


def graphs(place: Place) -> Json:
    """The built-in model's latency for a mention in a short text, with and without CUDA graphs."""
    items, found, tops = gpu_data.mentions("short", 6 if place.rehearsal else 300), {}, []
    for name, value in ("p50_without", "0"), ("p50", "1"):
        os.environ["TYPEVEC_CUDA_GRAPHS"] = value
        encoder = Encoder.load(device=place.device)
        for _ in range(2):
            taken = timing.latencies(encoder.embed, items, 1, len(items))
        found[name] = timing.percentiles(taken)["p50"]
        alone = [gpu_data.top_types(encoder, [item]) for item in items[:50]]
        tops.append([[own[part][0] for own in alone] for part in (0, 1)])
    replays = encoder.engines[0]._replays
    captures = len(replays._captures) if replays else 0
    require(captures or place.rehearsal, "no shape was captured")
    return found | {"captures": captures, "cosine": agreement(*tops)}


def packed(place: Place) -> Json:
    need_gpu(place)
    runner = Encoder.load(gpu_data.folder(place, "6-layer") / "typevec", device="cuda").mentions
    own = runner.graphs
    sequences = own.sequencer(gpu_data.mentions("short", 20_000))

    def run(engine: Engine) -> None:
        engine.start(sequences, top_types(128)).wait()

    took = seconds(
        {
            kind: partial(run, Engine(own.sequencer, own.path(kind, "fp16"), runner.device))
            for kind in ("cuda", "packed")
        }
    )
    return {"ratio": took["cuda"] / took["packed"]}


def faiss_gpu(place: Place) -> Json:
    import faiss

    if not faiss.get_num_gpus():
        raise Skipped("faiss-gpu is not installed")
    need_gpu(place)
    index, encoder = Index.load(place.work / "index"), Encoder.load(device=place.device)
    items = gpu_data.mentions("documents", 4096)
    queries, some = encoder.embed(items), encoder.embed(items[:200])
    least = index.search(some, 10, exact=True)[1][:, -1:] - 1e-6
    names = {"cpu": "cpu", "gpu": encoder.device}
    recall = {k: (index.search(some, 10, device=n)[1] >= least).mean() for k, n in names.items()}
    segments = [part.segment for part in index.catalogue.parts if part.segment.about.search]
    require(any(own.candidates._copies for own in segments), "the search stayed on the CPU")
    require(recall["gpu"] > recall["cpu"] - 0.03, f"recall at 10 is {recall}")
    took = seconds({k: partial(index.search, queries, 10, device=n) for k, n in names.items()}, 2)
    return {
        "recall": recall["gpu"],
        "cpu_recall": recall["cpu"],
        "ratio": took["cpu"] / took["gpu"],
    }
