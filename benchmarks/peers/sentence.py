"""sentence-transformers, with the type head as a dense layer. It returns every type."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from peers import exported
from peers.base import TOP_K, Contestant, Row, Setup, Top, pairs_of


class Sentence(Contestant):
    def __init__(self, setup: Setup, backend: str, precision: str) -> None:
        folder, options, int8 = setup.checkpoint, {}, precision == "int8"
        if backend == "onnx":
            folder, options = exported.onnx_folder(setup, False, int8), exported.onnx_options(setup)
        elif backend == "openvino":
            folder = exported.openvino_folder(setup, int8)
            options = exported.openvino_options(setup)
        # Beside another runtime, torch's idle threads would spin against the encoder's.
        torch.set_num_threads(setup.threads if backend == "torch" else 1)
        encoder = modules.Transformer(
            str(folder),
            model_kwargs=options,
            tokenizer_name_or_path=str(setup.checkpoint),
            max_seq_length=512,
            backend=backend,
        )
        head = load_file(setup.checkpoint / "head.safetensors")
        types, width = head["weight"].shape
        dense = modules.Dense(
            width,
            types,
            True,
            torch.nn.Sigmoid(),
            init_weight=head["weight"],
            init_bias=head["bias"],
        )
        layers = [encoder, modules.Pooling(width, "cls"), dense]
        self.model = SentenceTransformer(modules=layers, device=setup.device, backend=backend)
        if backend == "torch":
            self.model.to(getattr(torch, precision))

    def embed(self, rows: Sequence[Row]) -> np.ndarray:
        return self.model.encode(pairs_of(rows), batch_size=self.batch_size)

    def tokenise(self, rows: Sequence[Row]) -> Any:
        pairs = sorted(pairs_of(rows), key=lambda pair: len(pair[0]) + len(pair[1]))
        starts = range(0, len(pairs), self.batch_size)
        return [self.model.preprocess(pairs[at : at + self.batch_size]) for at in starts]

    @torch.inference_mode()
    def run(self, batches: Any) -> None:
        for batch in batches:
            moved = {
                k: v.to(self.model.device) if torch.is_tensor(v) else v for k, v in batch.items()
            }
            self.model(moved)["sentence_embedding"][:1].cpu()

    def top(self, rows: Sequence[Row]) -> Top:
        best = torch.tensor(self.embed(rows)).topk(TOP_K)
        return best.indices.numpy(), best.values.numpy()
