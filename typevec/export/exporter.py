"""`export`: any checkpoint that we read -> a model folder with its checked graphs."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from typevec.errors import DeviceError, InputError, ModelError
from typevec.export.cache import FAST_PRECISION, Graphs
from typevec.export.checkpoint import Checkpoint, choose_layout
from typevec.export.huggingface import read_huggingface
from typevec.export.paper import read_paper
from typevec.export.parity import Parity
from typevec.export.sources import locate
from typevec.model.folder import Architecture, Model, Pooling, quantise, write_model
from typevec.runtime.devices import CPU, choose_device
from typevec.support import storage
from typevec.support.cache import seal


@dataclass(frozen=True)
class Checked:
    """One target's fast graph. If it failed, the folder holds an fp32 graph in its place."""

    target: str
    checked_on: str
    parity: Parity


def export_model(
    checkpoint: storage.StrPath,
    output: storage.StrPath,
    *,
    types: storage.StrPath | None = None,
    encoder: str | None = None,
    max_tokens: int | None = None,
    architecture: Architecture | None = None,
    pooling: Pooling | None = None,
    targets: Sequence[str] = ("cpu",),
    int8_weights: bool = False,
) -> list[Checked]:
    """Write a model folder, whole or not at all. `docs/models.md` explains the options."""
    output, source = Path(output), locate(checkpoint)
    storage.refuse_existing(output)
    if unknown := set(targets) - set(FAST_PRECISION):
        raise InputError(f"unknown target {unknown.pop()!r}; use {', '.join(FAST_PRECISION)}")
    if encoder and not source.is_file():
        raise InputError("--encoder is for .pt checkpoints; a folder has its own encoder")
    types_file = None if types is None else Path(types)
    with storage.atomic(output) as folder:
        if storage.manifest_path(source, "model").exists():
            if types or max_tokens or architecture or pooling:
                raise InputError(f"{source} is a typevec model; its types and layout are fixed")
            _copy_model(Model.load(source), folder)
        elif source.is_file():
            found = read_paper(source, types_file, encoder)
            _configure(found, max_tokens, architecture, pooling).write(folder)
        else:
            found = read_huggingface(source, types_file)
            _configure(found, max_tokens, architecture, pooling).write(folder)
        if int8_weights:
            store_in_int8(Model.load(folder))
        graphs = Graphs(Model.load(folder))
        return [_add_graph(graphs, target) for target in dict.fromkeys(targets)]


def store_in_int8(model: Model) -> None:
    """Rewrite a model's matrices in int8, a quarter of fp32's size."""
    if model.spec.bert is None:
        raise ModelError("only the weights of a BERT-family encoder can be stored in int8")
    weights = {}
    for name in (own for own, file in model.weight_files.items() if file.parent == model.folder):
        tensor = model.weight(name)
        if name in ("positions", "segments"):  # added to every token, so their errors count most
            weights[name] = tensor.astype(np.float16)
        elif tensor.ndim == 2:
            weights[name], weights[f"{name}.scale"] = quantise(tensor)
        else:
            weights[name] = tensor
    write_model(model.folder, model.spec, weights, model.tokenizer, model.types, model.stands_for)


def _copy_model(model: Model, folder: Path) -> None:
    if len({*model.weight_files.values()}) > 1:
        raise InputError("`fast` is part of the built-in model, and cannot be exported by itself")
    files = [file for file in model.folder.iterdir() if file.is_file()]
    folder.mkdir()
    for file in files:
        shutil.copyfile(file, folder / file.name)


def _configure(
    checkpoint: Checkpoint,
    max_tokens: int | None,
    architecture: Architecture | None,
    pooling: Pooling | None,
) -> Checkpoint:
    own = checkpoint.architecture, checkpoint.pooling
    architecture, pooling = choose_layout(*own, architecture, pooling)
    return replace(checkpoint, max_tokens=max_tokens, architecture=architecture, pooling=pooling)


def _add_graph(graphs: Graphs, target: str) -> Checked:
    def folder(kind: str, precision: str) -> Path:
        return graphs.model.folder / "onnx" / graphs.name(kind, precision)

    def write(kind: str, precision: str) -> None:
        if not (own := folder(kind, precision)).exists():
            own.mkdir(parents=True)
            graphs.write(own, kind, precision)
            seal(own)

    write("cpu", "fp32")
    write(target, FAST_PRECISION[target])
    try:
        device = choose_device(target)
    except DeviceError:  # it is checked again on its first use there
        device = CPU
    parity = graphs.parity(target, device)
    if not parity.passed:
        storage.remove(folder(target, parity.precision))
        write("cuda" if target == "tensorrt" else target, "fp32")
    elif target == "cuda" and graphs.model.spec.bert:
        write("packed", "fp16")
    return Checked(target, str(device), parity)
