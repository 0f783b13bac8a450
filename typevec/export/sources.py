"""What `--model` may name: a model folder, an encoder with a type head, or either on the hub."""

import hashlib
import re
from pathlib import Path

from typevec.errors import ModelError
from typevec.model.folder import BUILT_IN, Model, digest
from typevec.support import storage


def locate(source: storage.StrPath | None) -> Path:
    """The file or folder of a source, downloaded if it is a hub name."""
    if source is None:
        return BUILT_IN
    path = Path(source).expanduser()
    if path.exists():
        return path
    # A slip in a local path must not be sent to the hub.
    is_hub_name = isinstance(source, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", source)
    if not is_hub_name or path.parent.exists() or path.suffix == ".pt":
        raise ModelError(f"{source}: no such model or checkpoint")
    from huggingface_hub import snapshot_download

    wanted = ["*.json", "*.safetensors", "*.txt", "*.md", "encoder.onnx*"]
    try:
        return Path(snapshot_download(str(source), allow_patterns=wanted, ignore_patterns="*/*"))
    except Exception as error:
        cause = str(error).strip().splitlines()[0]
        raise ModelError(f"{source} is no folder, and the hub did not give it: {cause}") from error


def load_model(source: storage.StrPath | None) -> Model:
    """An encoder with a type head is converted on first use, as `export` would by default."""
    path = locate(source)
    if path.is_file():
        raise ModelError(f"{path} is a file; make a model folder of it with `typevec export`")
    if storage.manifest_path(path, "model").exists():
        return Model.load(path)
    files = [file for file in sorted(path.iterdir()) if file.is_file()]
    content = [digest(f) for f in files if f.suffix in (".json", ".safetensors", ".txt")]
    folder = storage.cache_folder() / "models" / hashlib.sha256(str(content).encode()).hexdigest()
    if not folder.is_dir():
        from typevec.export.huggingface import read_huggingface

        checkpoint = read_huggingface(path)
        with storage.cached(folder) as scratch:
            checkpoint.write(scratch)
    return Model.load(folder)
