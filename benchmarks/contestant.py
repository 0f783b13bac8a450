"""One contestant of the suite, in a process of its own. It answers one JSON request a line."""

import importlib
import json
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from peers.base import Contestant, Row, Setup

from typevec.benchmark import timing


@dataclass(frozen=True)
class Entry:
    """`maker` is a module and a name in it. `one_pass` ones read documents as typevec does.

    The suite runs it on `devices`.
    """

    maker: str
    arguments: tuple[Any, ...]
    devices: str = "cpu cuda"
    needs_optimum: bool = False
    one_pass: bool = False


OURS, BY_HAND, SENTENCE = "contestant:Typevec", "peers.by_hand:pytorch", "peers.sentence:Sentence"
REFERENCE = "PyTorch fp32"
ENTRIES = {
    "typevec": Entry(OURS, ("auto",), one_pass=True),
    "typevec fp32": Entry(OURS, ("fp32",), "cpu", one_pass=True),
    "typevec TensorRT": Entry(OURS, ("auto", "tensorrt"), "cuda", one_pass=True),
    "typevec fast": Entry(OURS, ("auto", None, "fast"), "", one_pass=True),
    REFERENCE: Entry(BY_HAND, ("float32",), one_pass=True),
    "PyTorch bf16": Entry(BY_HAND, ("bfloat16",), "cpu", one_pass=True),
    "PyTorch fp16": Entry(BY_HAND, ("float16",), "cuda", one_pass=True),
    "torch.compile bf16": Entry(BY_HAND, ("bfloat16", True), "cpu"),
    "torch.compile fp16": Entry(BY_HAND, ("float16", True), "cuda", one_pass=True),
    "sentence-transformers fp32": Entry(SENTENCE, ("torch", "float32"), "cpu"),
    "sentence-transformers bf16": Entry(SENTENCE, ("torch", "bfloat16"), "cpu"),
    "sentence-transformers fp16": Entry(SENTENCE, ("torch", "float16"), "cuda"),
    "sentence-transformers ONNX int8": Entry(SENTENCE, ("onnx", "int8"), "cpu", True),
    "sentence-transformers OpenVINO": Entry(SENTENCE, ("openvino", "float"), "cpu", True),
    "sentence-transformers OpenVINO int8": Entry(SENTENCE, ("openvino", "int8"), "cpu", True),
    "ONNX Runtime recipe": Entry("peers.recipe:Recipe", (), "cuda"),
    "Optimum ONNX": Entry("peers.exported:optimum", (), needs_optimum=True),
    "Optimum ONNX int8": Entry("peers.exported:optimum", (True,), "cpu", True),
    "OpenVINO int8 in streams": Entry("peers.exported:openvino", (), "cpu", True, one_pass=True),
}
_BATCH_SIZES = {"cpu": (4, 8, 16, 32, 64), "cuda": (64, 128, 256, 512, 1024)}


class Typevec(Contestant):
    """With its defaults, and CUDA graphs as in its server. Making its `Mention`s is timed too."""

    tunable = False

    def __init__(
        self, setup: Setup, precision: str, device: str | None = None, built_in: str | None = None
    ) -> None:
        from typevec import Encoder

        os.environ.setdefault("TYPEVEC_CUDA_GRAPHS", "1")
        self.encoder = Encoder.load(
            built_in if setup.one_pass else setup.folder / "typevec",
            device=device or setup.device,
            precision=precision,
            overlap=setup.overlap,
            threads=setup.threads,
        )

    def mentions(self, rows: Sequence[Row]) -> Any:
        from typevec import Mention

        return (Mention(text, start, end) for text, start, end, _, _ in rows)

    def embed(self, rows: Sequence[Row]) -> Any:
        vectors = self.encoder.embed(self.mentions(rows))
        return vectors.type_ids, vectors.probabilities

    def tokenise(self, rows: Sequence[Row]) -> Any:
        from typevec.benchmark.measures import model_alone

        return model_alone(self.encoder, list(self.mentions(rows)))[0]

    def run(self, batches: Any) -> None:
        batches()


def shared_texts(parts: dict[str, list[Row]]) -> dict[str, Any]:
    """The rows as `Measures` takes them, with each text stored once."""
    texts: dict[str, int] = {}
    numbered = {
        name: [(texts.setdefault(text, len(texts)), *spans) for text, *spans in rows]
        for name, rows in parts.items()
    }
    return numbered | {"texts": list(texts)}


def cosines(found: list[Any], expected: list[Any]) -> dict[str, float]:
    """Between vectors that are both cut to their top types."""
    rows = []
    for ids, values, own_ids, own_values in zip(*found, *expected, strict=True):
        _, here, there = np.intersect1d(ids, own_ids, return_indices=True)
        shared = np.array(values)[here] @ np.array(own_values)[there]
        rows.append(shared / np.linalg.norm(values) / np.linalg.norm(own_values))
    return {"mean": np.mean(rows), "first_percentile": np.percentile(rows, 1)}


class Measures:
    """The requests. `rows` are timed, and `tuning` rows choose the batch size."""

    def __init__(self, name: str, one_pass: bool, workload: dict[str, Any]) -> None:
        texts = workload["texts"]
        self.rows, self.tuning, calibration = (
            [(texts[text], *spans) for text, *spans in workload[part]]
            for part in ("rows", "tuning", "calibration")
        )
        place = Path(workload["folder"]), workload["device"], workload["threads"]
        self.setup = Setup(*place, one_pass, calibration, workload.get("overlap", "short"))
        module, maker = ENTRIES[name].maker.split(":")
        make = getattr(importlib.import_module(module), maker)
        self.contestant: Contestant = make(self.setup, *ENTRIES[name].arguments)

    def first(self) -> dict[str, str]:
        self.contestant.embed(self.tuning[:1])
        return timing.versions()

    def tune(self, seconds: float) -> int | None:
        own = self.contestant
        rows = self.tuning[: max(64, timing.rows_for(own.embed, self.tuning, seconds))]
        if not own.tunable:
            return None
        times: dict[int, float] = {}
        for size in 2 * _BATCH_SIZES[self.setup.device]:
            own.batch_size = size
            times[size] = min(times.get(size, np.inf), timing.elapsed(own.embed, rows))
        own.batch_size = min(times, key=times.__getitem__)
        return own.batch_size

    def use(self, batch_size: int | None) -> None:
        self.contestant.batch_size = batch_size or self.contestant.batch_size

    def end_to_end(self) -> float:
        return timing.elapsed(self.contestant.embed, self.rows)

    def model_alone(self) -> float:
        return timing.elapsed(self.contestant.run, self.contestant.tokenise(self.rows))

    def latencies(self, batch: int, calls: int, first: int) -> list[float]:
        """Most runtimes prepare each new shape once, which a running service would have done."""
        timing.latencies(self.contestant.embed, self.rows, batch, calls if batch < 64 else 1, first)
        return timing.latencies(self.contestant.embed, self.rows, batch, calls, first)

    def top(self, rows: int) -> list[Any]:
        return [array.tolist() for array in self.contestant.top(self.rows[:rows])]

    def peak_memory_mb(self) -> float | None:
        return timing.peak_memory_mb()


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what the libraries print goes to the log
    workload = json.loads(Path(sys.argv[3]).read_text())
    measures = Measures(sys.argv[1], sys.argv[2] == "one-pass", workload)
    for line in sys.stdin:
        request, *arguments = json.loads(line)
        print(json.dumps(getattr(measures, request)(*arguments)), file=answers, flush=True)
