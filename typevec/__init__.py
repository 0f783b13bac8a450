"""Interpretable entity embeddings: vectors of named types, and a linker on top of them."""

import importlib
import os
from typing import TYPE_CHECKING, Any

# These must be set before the libraries load.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

if TYPE_CHECKING:
    from typevec.embedding.encoder import Encoder
    from typevec.errors import TypevecError
    from typevec.export.exporter import export_model
    from typevec.index.index import Index
    from typevec.linking.clusters import cluster
    from typevec.linking.decisions import Decisions
    from typevec.linking.linker import Linker
    from typevec.linking.links import Link
    from typevec.model.masks import Mask
    from typevec.model.rules import Rules
    from typevec.records import Candidate, Entity, Mention
    from typevec.vectors import TypeVectors

__version__ = "0.2.0"
__all__ = [
    "Candidate",
    "Decisions",
    "Encoder",
    "Entity",
    "Index",
    "Link",
    "Linker",
    "Mask",
    "Mention",
    "Rules",
    "TypeVectors",
    "TypevecError",
    "cluster",
    "export_model",
]

# Loaded on first use, so that a command pays only for the libraries that it needs.
_HOMES = {
    "Candidate": "records",
    "Decisions": "linking.decisions",
    "Encoder": "embedding.encoder",
    "Entity": "records",
    "Index": "index.index",
    "Link": "linking.links",
    "Linker": "linking.linker",
    "Mask": "model.masks",
    "Mention": "records",
    "Rules": "model.rules",
    "TypeVectors": "vectors",
    "TypevecError": "errors",
    "cluster": "linking.clusters",
    "export_model": "export.exporter",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'typevec' has no attribute {name!r}")
    return getattr(importlib.import_module(f"typevec.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
