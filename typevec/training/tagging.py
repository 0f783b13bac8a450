"""Trains a model's tagger. The model's own layers stay as they are, so each text is read once."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from typevec.export.cache import Graphs
from typevec.model.folder import Model
from typevec.model.tagger import FIRST, INNER, LAST, ONLY, TAGS, Tagger
from typevec.names.characters import Characters
from typevec.runtime.reading import LOOK_VALUES, Layout
from typevec.training.network import from_typevec

log = logging.getLogger(__name__)

_IGNORED = -100
_WIDTH, _REACHES = 192, (1, 2, 4, 1)
_TEXTS_AT_ONCE, _TOKENS_A_STEP, _RATE = 4000, 2048, 3e-3
_CASES = (0.91, 0.06, 0.03)  # how often a window is as written, in lower case, and in capitals


class Marked(NamedTuple):
    """A text's `names` as (start, end). Nothing is learnt of the words in an `unsure` span."""

    text: str
    names: Sequence[tuple[int, int]]
    unsure: Sequence[tuple[int, int]] = ()


@dataclass(frozen=True)
class Step:
    """Windows of about one length: `states` [rows, length, layers * width], `looks` for each case."""

    states: torch.Tensor
    looks: torch.Tensor
    tags: torch.Tensor


class TaggerNetwork(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.read, self.looks = nn.Linear(inputs, _WIDTH), nn.Embedding(LOOK_VALUES, _WIDTH)
        nn.init.normal_(self.looks.weight, std=0.3)
        self.norms = nn.ModuleList(nn.LayerNorm(_WIDTH) for _ in _REACHES)
        self.blocks = nn.ModuleList(nn.Linear(3 * _WIDTH, _WIDTH) for _ in _REACHES)
        self.last, self.tags = nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, TAGS)

    def forward(self, states: torch.Tensor, looks: torch.Tensor, is_real: torch.Tensor) -> Any:
        x = self._dropped(self.read(states)) + self.looks(looks).sum(2).to(states.dtype)
        for reach, norm, block in zip(_REACHES, self.norms, self.blocks, strict=True):
            own = norm(x).to(states.dtype) * is_real[..., None]
            padded = nn.functional.pad(own, (0, 0, reach, reach))
            around = torch.cat([padded[:, : -2 * reach], own, padded[:, 2 * reach :]], 2)
            x = x + self._dropped(block(around).relu())
        return self.tags(self.last(x))

    def _dropped(self, x: torch.Tensor) -> torch.Tensor:
        """One mask a window, since drawing one a token would take longer than the products."""
        return x * nn.functional.dropout(torch.ones_like(x[:, :1]), 0.1, self.training)


def layers_of(model: Model) -> tuple[int, ...]:
    """Up to three, spread over those before the last."""
    assert model.spec.bert
    return tuple(
        sorted({*np.linspace(1, model.spec.bert.layers - 1, 3).round().astype(int).tolist()})
    )


@torch.no_grad()
def read_steps(model: Model, texts: Sequence[Marked], device: str = "cpu") -> Iterator[Step]:
    encoder, layers = from_typevec(model)[0].eval().to(device, torch.bfloat16), layers_of(model)
    encoder.encoder.layer, sequencer = encoder.encoder.layer[: layers[-1]], Graphs(model).sequencer
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        own = texts[start : start + _TEXTS_AT_ONCE]
        layout = Layout(sequencer, [marked.text for marked in own])
        tags, content = _tags(layout, own), layout.characters.content
        cased = (_recased(content, how) for how in (str, str.lower, str.upper))
        looks = np.stack([layout.to_tag(Characters(text)).by_token["looks"] for text in cased])
        sizes = np.diff(layout.bounds)
        order = np.argsort(-sizes, kind="stable")
        while len(order):
            length = -(-sizes[order[0]] // 8) * 8  # few shapes, since each has a kernel to plan
            rows, order = np.split(order, [_TOKENS_A_STEP // length])
            is_real = np.arange(length) < sizes[rows, None]
            place = (layout.bounds[rows, None] + np.arange(length)) * is_real
            ids, mask = (torch.as_tensor(a, device=device) for a in (layout.tokens[place], is_real))
            hidden = encoder(ids, mask, output_hidden_states=True).hidden_states
            yield Step(
                torch.cat([hidden[layer] for layer in layers], 2).cpu(),
                torch.as_tensor(np.where(is_real[..., None], looks[:, place], -1).astype(np.int8)),
                torch.as_tensor(np.where(is_real, tags[place], _IGNORED)),
            )


def _recased(text: str, how: Any) -> str:
    table = {ord(c): new for c in {*text} if len(new := how(c)) == 1}  # ß would move the rest
    return text.translate(table)


def _tags(layout: Layout, texts: Sequence[Marked]) -> np.ndarray:
    words = np.zeros(len(layout.word_starts), np.int64)
    for marked, shift in zip(texts, layout.text_starts.tolist(), strict=False):
        for is_name, spans in enumerate((marked.unsure, marked.names)):
            for start, end in spans:
                first = layout.word_ends.searchsorted(start + shift, "right")
                size = layout.word_starts.searchsorted(end + shift) - first
                name = [FIRST, *[INNER] * (size - 2), LAST] if size > 1 else ONLY
                words[first : first + size] = name if is_name else _IGNORED
    tags = np.full(len(layout.tokens), _IGNORED)
    tags[layout.word_places] = words
    return tags


def fit_tagger(model: Model, steps: Sequence[Step], epochs: int, device: str = "cpu") -> Tagger:
    torch.manual_seed(0)
    random, network = np.random.default_rng(0), TaggerNetwork(steps[0].states.shape[2]).to(device)
    optimiser = torch.optim.AdamW(network.parameters(), _RATE, weight_decay=0.1, fused=True)
    total, done = epochs * len(steps), 0
    for epoch in range(epochs):
        losses = []
        for step in (steps[at] for at in random.permutation(len(steps))):
            optimiser.param_groups[0]["lr"] = _RATE * min((done + 1) / 100, 1 - done / total)
            rows, done = np.arange(len(step.tags)), done + 1
            looks = (
                step.looks[random.choice(len(_CASES), len(rows), p=_CASES), rows].to(device).long()
            )
            with torch.autocast(torch.device(device).type, torch.bfloat16):
                logits = network(step.states.to(device), looks.clamp(0), looks[..., 0] >= 0)
            tags = step.tags.to(device).flatten()
            loss = nn.functional.cross_entropy(logits.float().flatten(0, 1), tags, reduction="sum")
            optimiser.zero_grad()
            (loss / _TOKENS_A_STEP).backward()
            optimiser.step()
            losses.append(loss.item() / _TOKENS_A_STEP)
        log.info("The tagger's loss in pass %d of %d: %.4f", epoch + 1, epochs, np.mean(losses))
    weights = {name: own.cpu().half().numpy() for name, own in network.state_dict().items()}
    return Tagger(model.fingerprint, layers_of(model), _REACHES, weights)
