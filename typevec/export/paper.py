"""Reads the `.pt` checkpoints of Onoe and Durrett (2020)."""

import argparse
import pickle
from pathlib import Path
from typing import Any

from typevec.errors import ModelError
from typevec.export.checkpoint import Checkpoint
from typevec.model.folder import read_types
from typevec.support import storage
from typevec.support.extras import need


def read_paper(path: Path, types: Path | None, encoder: str | None = None) -> Checkpoint:
    """`encoder` has the config and tokeniser, in place of the hub name that the file gives."""
    if types is None:
        raise ModelError(f"{path} holds no type names: give their file with --types")
    names = read_types(types)
    torch = need("torch", "export", "a .pt checkpoint")
    transformers = need("transformers", "export", "a .pt checkpoint")
    with storage.reading(path, "checkpoint"):
        try:
            with torch.serialization.safe_globals([argparse.Namespace]):
                saved = torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            saved = None
        if isinstance(saved, dict) and {"state_dict", "args"} <= saved.keys():
            state = {key.removeprefix("module."): t for key, t in saved["state_dict"].items()}
        else:
            state = {}
    if "classifier.linear.weight" not in state:
        raise ModelError(
            f"{path} is not one of the paper's checkpoints, which hold only tensors and plain "
            "settings: `args`, and a `state_dict` with classifier.linear.weight"
        )
    args = saved["args"]
    encoder = encoder or args.model_type
    try:
        config = transformers.AutoConfig.from_pretrained(encoder, trust_remote_code=False)
        tokenizer = transformers.AutoTokenizer.from_pretrained(encoder, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise ModelError(
            f"the config and tokeniser of {encoder!r} did not load; "
            f"give a folder or a hub name with --encoder ({error})"
        ) from error
    weights = {k.removeprefix("encoder."): t for k, t in state.items() if k.startswith("encoder.")}

    def torch_encoder() -> Any:
        module = transformers.AutoModel.from_config(config, attn_implementation="eager")
        if missing := module.load_state_dict(weights, strict=False).missing_keys:
            raise ModelError(f"{path} has no {missing[0]}, which {encoder} needs")
        return module

    bias = state.get("classifier.linear.bias")
    return Checkpoint(
        config=config.to_dict(),
        encoder={name: tensor.float().numpy() for name, tensor in weights.items()},
        head_weight=state["classifier.linear.weight"].float().numpy(),
        head_bias=None if bias is None else bias.float().numpy(),
        tokenizer=tokenizer.backend_tokenizer.to_str(),
        types=names,
        architecture="pair",
        pooling="mean" if getattr(args, "avg_pooling", False) else "cls",
        torch_encoder=torch_encoder,
    )
