"""A model's graphs: found in its folder or in the cache, else made; checked once on each machine."""

import hashlib
import json
import logging
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from typevec.errors import ModelError, TypevecError
from typevec.export.parity import Parity, measure
from typevec.model.folder import Model
from typevec.model.masks import Mask
from typevec.model.tagger import Tagger
from typevec.runtime.devices import CPU, Device
from typevec.runtime.engine import Engine
from typevec.runtime.gpu.replay import may_capture
from typevec.runtime.sequences import Sequencer
from typevec.runtime.tokens import TextTokenizer
from typevec.support import storage
from typevec.support.cache import cached, is_intact

log = logging.getLogger(__name__)

RECIPE = 3  # raise it with any change to the graphs, so that older ones are passed over
FAST_PRECISION = {"cpu": "int8", "cuda": "fp16", "tensorrt": "fp16"}


@dataclass(frozen=True)
class Graphs:
    model: Model

    @cached_property
    def sequencer(self) -> Sequencer:
        with storage.reading(self.model.folder, "model"):
            tokenizer = TextTokenizer(self.model.tokenizer)
        return Sequencer(self.model.spec, tokenizer)

    @cached_property
    def tagger(self) -> Tagger | None:
        return Tagger.load(self.model)

    def halves(self, kind: str, precision: str, mask: Mask | None) -> Path:
        """The folder of the two graphs that read plain text. TensorRT leaves those to CUDA."""
        tagger, kind = self.tagger, "cpu" if kind == "cpu" else "cuda"
        assert tagger

        def build(scratch: Path) -> None:
            from typevec.export.graph import write_halves

            log.info("Building the %s graph for plain text; it is kept for later runs", precision)
            write_halves(
                scratch, self.model, tagger, self.sequencer, kind, precision, self._kept(mask)
            )

        return cached(f"graphs/{self.name(kind, precision, mask)}-tags-{tagger.key}", build)

    def _kept(self, mask: Mask | None) -> np.ndarray | None:
        return np.flatnonzero(mask.over(self.model.types)) if mask else None

    def name(self, kind: str, precision: str, mask: Mask | None = None) -> str:
        """A graph's folder name, which is another for any other weights."""
        cut = f"-{mask.key}" if mask else ""
        return f"{kind}-{precision}-{self.model.fingerprint[:16]}-v{RECIPE}{cut}"

    def path(self, kind: str, precision: str, mask: Mask | None = None) -> Path:
        name = self.name(kind, precision, mask)
        folder = self.model.folder / "onnx" / name

        def build(scratch: Path) -> None:
            log.info("Building the %s graph for %s; it is kept for later runs", precision, kind)
            self.write(scratch, kind, precision, mask)

        if not is_intact(folder):
            folder = cached(f"graphs/{name}", build)
        return folder / "model.onnx"

    def write(self, folder: Path, kind: str, precision: str, mask: Mask | None = None) -> None:
        from typevec.export.graph import write_graph  # onnx takes 0.4 s to import

        write_graph(
            folder / "model.onnx", self.model, self.sequencer, kind, precision, self._kept(mask)
        )

    def parity(self, kind: str, device: Device) -> Parity:
        """The check of the fast graph for `kind`, as run on `device`."""
        precision = FAST_PRECISION.get(kind, "fp16")
        hardware = hashlib.sha256(device.hardware.encode()).hexdigest()[:16]

        def check(scratch: Path) -> None:
            fast = Engine(self.sequencer, self.path(kind, precision), device)
            parity = measure(fast, Engine(self.sequencer, self.path("cpu", "fp32"), CPU), precision)
            (scratch / "parity.json").write_text(json.dumps(asdict(parity)))

        folder = cached(f"checks/{self.name(kind, precision)}-{hardware}", check)
        return Parity(**json.loads((folder / "parity.json").read_text()))

    def choose_precision(self, device: Device, asked: str) -> str:
        fast = FAST_PRECISION[device.kind]
        offered = [fast] if device.kind == "tensorrt" else [fast, "fp32"]
        if asked not in ("auto", *offered):
            raise ModelError(f"{device} runs {' or '.join(offered)}, not {asked}")
        if asked == "fp32":
            return asked
        parity = self.parity(device.kind, device)
        if parity.passed:
            return fast
        if device.kind == "tensorrt":
            raise ModelError(f"this model fails the parity check on TensorRT ({parity}); use cuda")
        if asked == fast:
            raise ModelError(f"this model fails the parity check ({parity}); use fp32")
        log.warning("Running in fp32: this model fails the parity check (%s)", parity)
        return "fp32"

    def engine(
        self, device: Device, precision: str, mask: Mask | None = None, threads: int | None = None
    ) -> Engine:
        graph = self.path(device.kind, precision, mask)
        halves = cache(lambda: self.halves(device.kind, precision, mask))
        if precision == "fp32":
            return Engine(
                self.sequencer, graph, device, threads, halves=halves, kept=self._kept(mask)
            )
        # Rows that overflow are few, and a second graph may not fit on the GPU.
        exact = cache(lambda: self.engine(CPU, "fp32", mask, threads))
        padded = None
        if device.kind == "cuda" and self.model.spec.bert:
            padded = graph if may_capture() else None
            graph = self.path("packed", precision, mask) if self._packs(device) else graph
        return Engine(
            self.sequencer, graph, device, threads, exact, padded, halves, self._kept(mask)
        )

    def _packs(self, device: Device) -> bool:
        """Whether the packed graph works there. Only a GPU can tell."""
        try:
            parity = self.parity("packed", device)
            problem = None if parity.passed else str(parity)
        except TypevecError as error:
            problem = str(error)
        if problem:
            log.warning("Batches are padded: packed attention fails its check (%s)", problem)
        return not problem
