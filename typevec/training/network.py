"""The model in PyTorch: where it starts from, how it reads items, and how it is written out."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from typevec.errors import ModelError
from typevec.export.checkpoint import Checkpoint, to_bert
from typevec.export.sources import load_model
from typevec.model.folder import NAMED, Model, Spec
from typevec.records import Entity, Item
from typevec.runtime import batches
from typevec.runtime.sequences import Sequencer, Sequences
from typevec.runtime.tokens import TextTokenizer
from typevec.support import storage

_NAMES_AT_ONCE = 512
_NAME_ROW_LENGTH = 1.5  # of a head row that starts as its type's name


def load_encoder(source: str | None) -> tuple[Any, str, Model | None]:
    """A Transformers encoder and its tokeniser's JSON, with the typevec model that it is from, if any."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    folder = None if source is None else Path(source)
    if folder is None or source in NAMED or storage.manifest_path(folder, "model").exists():
        return from_typevec(load_model(source))
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        options = {"trust_remote_code": False, "dtype": torch.float32}
        if (
            folder.is_dir()
            and not any(folder.glob("*model*.safetensors"))
            and not any(folder.glob("*.bin"))
        ):
            encoder = transformers.AutoModel.from_config(
                transformers.AutoConfig.from_pretrained(folder), **options
            )
        else:
            encoder = transformers.AutoModel.from_pretrained(source, **options)
    except (OSError, ValueError) as error:
        raise ModelError(f"the encoder {source!r} did not load: {error}") from error
    if getattr(encoder, "pooler", None) is not None:
        encoder.pooler = None
    return encoder, tokenizer.backend_tokenizer.to_str(), None


def from_typevec(model: Model) -> tuple[Any, str, Model | None]:
    config, weights = to_bert(model)
    encoder = transformers.BertModel(transformers.BertConfig(**config), add_pooling_layer=False)
    encoder.load_state_dict({name: torch.tensor(weight) for name, weight in weights.items()})
    return encoder, model.tokenizer, model


class Network(torch.nn.Module):
    """Reads items with the runtime's own code, so that training and use cannot differ."""

    def __init__(
        self, encoder: Any, tokenizer: str, types: Sequence[str], layout: dict[str, Any]
    ) -> None:
        super().__init__()
        self.encoder, self.types = encoder, list(types)
        width = encoder.config.hidden_size
        self.head = torch.nn.Linear(width, len(types))
        # For the hyperlink losses: from a vector to the space of the word embeddings.
        words = encoder.get_input_embeddings().embedding_dim
        self.to_words = torch.nn.ModuleList([torch.nn.Linear(width, words) for _ in range(2)])
        self._checkpoint = Checkpoint(
            encoder.config.to_dict(),
            {},
            np.zeros(0),
            None,
            tokenizer,
            self.types,
            torch_encoder=self._for_tracing,
            **layout,
        )
        self.spec: Spec = self._checkpoint.spec
        self.sequencer = Sequencer(self.spec, TextTokenizer(tokenizer))

    def pool(self, items: Sequence[Item], sequencer: Sequencer | None = None) -> torch.Tensor:
        """The hidden vectors, [items, width]."""
        return self.read((sequencer or self.sequencer)(items))

    def read(self, sequences: Sequences) -> torch.Tensor:
        """The same, of items that are tokenised already."""
        policy = batches.BatchPolicy(0, 0, self.spec.max_tokens)
        vectors = self.run(batches.feed(sequences, np.arange(len(sequences.pools)), policy))
        return vectors[torch.as_tensor(sequences.vector_of_item, device=vectors.device)]

    def run(self, arrays: dict[str, np.ndarray]) -> torch.Tensor:
        """What the ONNX graph calls `hidden`, from the same inputs."""
        device = self.head.weight.device
        feed = {
            name: torch.as_tensor(array, dtype=torch.long, device=device)
            for name, array in arrays.items()
        }
        ids = feed["input_ids"]
        mask = torch.arange(ids.shape[1], device=device) < feed["lengths"][:, None]
        segments = getattr(self.encoder.config, "type_vocab_size", 0) > 1
        extra = {"token_type_ids": feed["segment_ids"]} if segments else {}
        last = self.encoder(input_ids=ids, attention_mask=mask.long(), **extra).last_hidden_state
        tokens = last.flatten(0, 1)[feed["pooled_tokens"]]
        first, end = feed["spans"].split(1, dim=1)
        position = torch.arange(len(tokens), device=device)
        shares = ((position >= first) & (position < end)) / (end - first)
        return shares.to(tokens.dtype) @ tokens

    @torch.no_grad()
    def start_head(self, rates: np.ndarray, model: Model | None) -> None:
        """A new type starts as the centred embedding of its name, at its own rate.

        Types with few examples then begin near their meaning. `model`'s types keep their rows.
        """
        self.eval()
        own = {name: at for at, name in enumerate(model.types)} if model else {}
        new = [at for at, name in enumerate(self.types) if name not in own]
        by_tokens = Sequencer(
            replace(self.spec, architecture="span", pooling="span"), self.sequencer.tokenizer
        )
        names = [Entity(self.types[at].replace("_", " ").strip() or "?") for at in new]
        if new:
            rows = torch.cat(
                [
                    self.pool(names[at : at + _NAMES_AT_ONCE], by_tokens)
                    for at in range(0, len(new), _NAMES_AT_ONCE)
                ]
            )
            self.head.weight[new] = _NAME_ROW_LENGTH * torch.nn.functional.normalize(
                rows - rows.mean(0)
            )
            self.head.bias[new] = torch.logit(
                torch.tensor(rates[new], dtype=torch.float32), eps=1e-6
            )
        if model:
            kept = [at for at, name in enumerate(self.types) if name in own]
            for part, parameter in self.head.named_parameters():
                parameter[kept] = torch.tensor(
                    model.weight(f"head.{part}")[[own[self.types[at]] for at in kept]]
                )

    def write(self, folder: Path, stands_for: str | None = None) -> None:
        self.cpu().eval()
        weights = {name: tensor.numpy() for name, tensor in self.encoder.state_dict().items()}
        head = {f"head_{part}": tensor.numpy() for part, tensor in self.head.state_dict().items()}
        replace(self._checkpoint, encoder=weights, **head).write(folder, stands_for)

    def _for_tracing(self) -> Any:
        self.encoder.set_attn_implementation("eager")
        return self.encoder
