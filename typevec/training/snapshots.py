"""The state of an unfinished run, in one safetensors file."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import load_file, save_file

from typevec.errors import FormatError, InputError
from typevec.jobs.shards import differences
from typevec.support import storage

FORMAT_VERSION = 1


@dataclass
class Position:
    """`step` counts from the start of the run, and `batch` from the start of its epoch."""

    step: int = 0
    epoch: int = 0
    batch: int = 0
    examples: int = 0
    scores: list[dict[str, float]] = field(default_factory=list)


def save(
    path: Path, network: Any, optimiser: Any, position: Position, settings: dict[str, Any]
) -> None:
    tensors = {f"model/{name}": tensor for name, tensor in network.state_dict().items()}
    for number, state in optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser/{number}/{name}": tensor for name, tensor in state.items()}
    about = {"format_version": FORMAT_VERSION, "position": asdict(position), "settings": settings}
    tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    metadata = {"typevec": json.dumps(about | {"checksum": _checksum(tensors)})}
    with storage.atomic(path) as scratch:
        save_file(tensors, scratch, metadata)


def _checksum(tensors: dict[str, Any]) -> str:
    own = (storage.checksum_of(tensors[name].numpy().tobytes()) for name in sorted(tensors))
    return storage.checksum_of("".join(own).encode())


def load(path: Path, network: Any, optimiser: Any, settings: dict[str, Any]) -> Position:
    with storage.reading(path, "unfinished run"):
        with safe_open(path, "pt") as file:
            about = json.loads(file.metadata()["typevec"])
        if about["format_version"] > FORMAT_VERSION:
            raise FormatError(f"{path} was written by a newer typevec: upgrade typevec")
        if changed := differences(about["settings"], json.loads(json.dumps(settings))):
            raise InputError(
                f"this run was started with another {', '.join(changed)}. "
                "Run the command as it was, or add --restart to throw that work away"
            )
        weights, state = {}, optimiser.state_dict() | {"state": {}}
        tensors = load_file(path)
        if about.get("checksum") not in (None, _checksum(tensors)):
            raise ValueError("its weights have changed; add --restart")
        for key, tensor in tensors.items():
            kind, name = key.split("/", 1)
            if kind == "model":
                weights[name] = tensor
            else:
                number, part = name.split("/")
                state["state"].setdefault(int(number), {})[part] = tensor
        network.load_state_dict(weights)
        optimiser.load_state_dict(state)
    return Position(**about["position"])
