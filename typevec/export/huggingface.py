"""Reads a Hugging Face encoder's folder that also holds `head.safetensors` and `types.txt`."""

import json
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (gives NumPy bfloat16)
from safetensors.numpy import load_file

from typevec.errors import ModelError
from typevec.export.checkpoint import Checkpoint
from typevec.model.folder import read_types
from typevec.support import storage
from typevec.support.extras import need


def read_huggingface(folder: Path, types: Path | None = None) -> Checkpoint:
    """Such a folder does not say how it reads text, and is taken for a span model."""
    types = types or folder / "types.txt"
    shards = sorted(folder.glob("model*.safetensors")) or [folder / "model.safetensors"]
    needed = [folder / name for name in ("config.json", "tokenizer.json", "head.safetensors")]
    if missing := [path.name for path in (*needed, *shards, types) if not path.is_file()]:
        raise ModelError(
            f"{folder} is neither a typevec model nor an encoder with a type head: "
            f"it lacks {', '.join(missing)}"
        )

    def torch_encoder() -> Any:
        job = "an encoder outside the BERT family"
        need("torch", "export", job)
        models = need("transformers", "export", job).AutoModel
        return models.from_pretrained(folder, attn_implementation="eager")

    with storage.reading(folder, "checkpoint"):
        head = load_file(folder / "head.safetensors")
        return Checkpoint(
            config=json.loads((folder / "config.json").read_bytes()),
            encoder={name: tensor for shard in shards for name, tensor in load_file(shard).items()},
            head_weight=head["weight"],
            head_bias=head.get("bias"),
            tokenizer=(folder / "tokenizer.json").read_text("utf-8"),
            types=read_types(types),
            architecture="span",
            pooling="span",
            torch_encoder=torch_encoder,
        )
