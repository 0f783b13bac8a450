"""The usual ONNX Runtime recipe: a fused fp16 graph, sorted batches, and every type on the host.

The graph is typevec's padded one, which has the fused attention, layer norm and GELU that Optimum's
optimiser makes. So this needs no Optimum, and differs from typevec only in how the graph is run.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from peers.base import TOP_K, Contestant, Row, Setup, Top, pairs_of


class Recipe(Contestant):
    def __init__(self, setup: Setup) -> None:
        options, provider = onnxruntime.SessionOptions(), "CPUExecutionProvider"
        options.intra_op_num_threads = setup.threads
        if setup.device != "cpu":
            onnxruntime.preload_dlls()
            provider = "CUDAExecutionProvider"
        (graph,) = setup.folder.glob("typevec/onnx/cuda-fp16-*/model.onnx")
        self.session = onnxruntime.InferenceSession(
            graph, options, [provider], enable_fallback=False
        )
        if provider not in self.session.get_providers():
            raise RuntimeError(f"ONNX Runtime could not start {provider}")
        self.tokenizer = Tokenizer.from_file(str(setup.checkpoint / "tokenizer.json"))
        self.tokenizer.enable_truncation(512)

    def tokenise(self, rows: Sequence[Row]) -> Any:
        found = self.tokenizer.encode_batch_fast(pairs_of(rows))
        lengths = np.array([len(own) for own in found], np.int32)
        order, batches = np.argsort(-lengths, kind="stable"), []
        for start in range(0, len(order), self.batch_size):
            own = order[start : start + self.batch_size]
            ids, segments = np.zeros((2, len(own), lengths[own[0]]), np.int32)
            for row, at in enumerate(own):
                ids[row, : lengths[at]] = found[at].ids
                segments[row, : lengths[at]] = found[at].type_ids
            number = np.arange(len(own), dtype=np.int64)
            feed = {
                "input_ids": ids,
                "segment_ids": segments,
                "lengths": lengths[own],
                "pooled_tokens": number * ids.shape[1],
                "spans": np.stack([number, number + 1], axis=1).astype(np.int32),
                "top_k": np.ones(1, np.int64),  # the graph requires it, and it is not fetched
            }
            batches.append((own, feed))
        return batches

    def run(self, batches: Any) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(own, self.session.run(["logits"], feed)[0]) for own, feed in batches]

    def top(self, rows: Sequence[Row]) -> Top:
        order, logits = map(np.concatenate, zip(*self.embed(rows), strict=True))
        logits = logits[np.argsort(order)].astype(np.float32)
        ids = np.argsort(-logits)[:, :TOP_K]
        return ids, 1 / (1 + np.exp(-np.take_along_axis(logits, ids, 1)))
