"""An encoder from Transformers or Optimum, in the loop that a careful user would write around it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import transformers
from safetensors.torch import load_file

from peers.base import TOP_K, Contestant, Row, Setup, Top, pairs_of

_INPUTS = ("input_ids", "token_type_ids", "attention_mask")
_WINDOW, _MARGIN = 126, 24


class ByHand(Contestant):
    """Rows are sorted by length, and the top types are taken on the device.

    With `one_pass`, each window of typevec's grid that holds a mention is read once.
    """

    def __init__(self, setup: Setup, encoder: Callable[..., Any], dtype: torch.dtype) -> None:
        self.setup, self.encoder = setup, encoder
        self.map: Callable[..., Any] = map
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(setup.checkpoint)
        head = load_file(setup.checkpoint / "head.safetensors")
        self.head = [head[part].to(setup.device, dtype) for part in ("weight", "bias")]

    def tokenise(self, rows: Sequence[Row]) -> Any:
        ids, segments, pools = (self._windows if self.setup.one_pass else self._pairs)(rows)
        order = sorted(range(len(ids)), key=lambda at: -len(ids[at]))
        batches = []
        for start in range(0, len(order), self.batch_size):
            own = order[start : start + self.batch_size]
            inputs = np.zeros((3, len(own), len(ids[own[0]])), np.int64)
            for row, at in enumerate(own):
                size = len(ids[at])
                inputs[0, row, :size], inputs[1, row, :size] = ids[at], segments[at]
                inputs[2, row, :size] = 1
            batches.append((inputs, [(row, *p) for row, at in enumerate(own) for p in pools[at]]))
        return batches

    def run(self, batches: Any) -> Top:
        found = self.map(self._run_batch, batches)
        order = np.argsort([pool[1] for _, pools in batches for pool in pools])
        ids, values = (torch.cat(parts).cpu().numpy()[order] for parts in zip(*found, strict=True))
        return ids, values

    @torch.inference_mode()
    def _run_batch(self, batch: Any) -> tuple[torch.Tensor, torch.Tensor]:
        inputs, pools = batch
        tensors = torch.from_numpy(inputs).to(self.setup.device)
        last = self.encoder(**dict(zip(_INPUTS, tensors, strict=True))).last_hidden_state
        if self.setup.one_pass:
            pooled = torch.stack([last[row, first:end].mean(0) for row, _, first, end in pools])
        else:
            pooled = last[:, 0]
        best = torch.nn.functional.linear(pooled.to(self.head[0].dtype), *self.head).topk(TOP_K)
        return best.indices, best.values.float().sigmoid()

    def _pairs(self, rows: Sequence[Row]) -> tuple[Any, Any, Any]:
        found = self.tokenizer(pairs_of(rows), truncation=True, return_attention_mask=False)
        return found["input_ids"], found["token_type_ids"], [[(n, 0, 1)] for n in range(len(rows))]

    def _windows(self, rows: Sequence[Row]) -> tuple[Any, Any, Any]:
        texts = list(dict.fromkeys(row[0] for row in rows))
        found = self.tokenizer.backend_tokenizer.encode_batch(texts, add_special_tokens=False)
        tokens = {t: (e.ids, np.array(e.offsets).T) for t, e in zip(texts, found, strict=True)}
        windows: dict[tuple[str, int], list[tuple[int, int, int]]] = {}
        stride = _WINDOW - 2 * _MARGIN
        for number, (text, start, end, _, _) in enumerate(rows):
            ids, (starts, ends) = tokens[text]
            first, last = ends.searchsorted(start, "right"), starts.searchsorted(end)
            left = max(0, min(stride * ((first - _MARGIN) // stride), len(ids) - _WINDOW))
            pool = number, first - left + 1, min(last - left, _WINDOW) + 1
            windows.setdefault((text, left), []).append(pool)
        opening, closing = self.tokenizer.cls_token_id, self.tokenizer.sep_token_id
        ids = [[opening, *tokens[t][0][left : left + _WINDOW], closing] for t, left in windows]
        return ids, [0] * len(ids), list(windows.values())


def pytorch(setup: Setup, precision: str, compiled: bool = False) -> ByHand:
    torch.set_num_threads(setup.threads)
    dtype = getattr(torch, precision)
    encoder = transformers.AutoModel.from_pretrained(setup.checkpoint, add_pooling_layer=False)
    encoder = encoder.to(setup.device, dtype).eval()
    if compiled:
        from torch._inductor import config

        config.freezing = setup.device == "cpu"  # which lets it pack the weights for oneDNN
        encoder = torch.compile(encoder, dynamic=True)
    return ByHand(setup, encoder, dtype)
