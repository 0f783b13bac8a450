"""What `--model` may name: a model folder, an encoder with a type head, or either on the hub."""

import hashlib
import logging
import re
from functools import partial
from pathlib import Path

from typevec.errors import ModelError
from typevec.model.folder import BUILT_IN, NAMED, Model, digest
from typevec.support import storage
from typevec.support.cache import cached

log = logging.getLogger(__name__)

_HUB_SECONDS = 5


def _is_named(source: storage.StrPath) -> bool:
    """A model of the user's own, in a folder called `fast`, goes before the one of that name."""
    return source in NAMED and not storage.manifest_path(Path(source), "model").exists()


def lasting(source: storage.StrPath) -> str:
    """What names the same model from any other folder."""
    path = Path(source).expanduser()
    return str(path.resolve() if path.exists() and not _is_named(source) else source)


def locate(source: storage.StrPath | None) -> Path:
    """The file or folder of a source, downloaded if it is a hub name."""
    if source is None:
        return BUILT_IN
    if _is_named(source):
        return NAMED[str(source)]
    path = Path(source).expanduser()
    if path.exists():
        return path
    # A slip in a local path must not be sent to the hub.
    is_hub_name = isinstance(source, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", source)
    if not is_hub_name or path.parent.exists() or path.suffix == ".pt":
        raise ModelError(f"{source}: no such model or checkpoint")
    return _download(str(source))


def _download(name: str) -> Path:
    """The hub client waits minutes for a silent hub, so the hub is first asked with a limit."""
    from huggingface_hub import model_info, snapshot_download

    wanted = ["*.json", "*.safetensors", "*.txt", "*.md", "encoder.onnx*"]
    fetch = partial(snapshot_download, name, allow_patterns=wanted, ignore_patterns="*/*")
    try:
        model_info(name, timeout=_HUB_SECONDS)
        return Path(fetch())
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
    try:
        folder = Path(fetch(local_files_only=True))
    except Exception:
        raise ModelError(f"{name} is no folder, and the hub did not give it: {cause}") from None
    log.info("Using the copy of %s that is at hand, since the hub did not give it: %s", name, cause)
    return folder


def load_model(source: storage.StrPath | None) -> Model:
    """An encoder with a type head is converted on first use, as `export` would by default."""
    path = locate(source)
    if path.is_file():
        raise ModelError(f"{path} is a file; make a model folder of it with `typevec export`")
    if storage.manifest_path(path, "model").exists():
        return Model.load(path)
    files = [file for file in sorted(path.iterdir()) if file.is_file()]
    content = [digest(f) for f in files if f.suffix in (".json", ".safetensors", ".txt")]

    def convert(scratch: Path) -> None:
        from typevec.export.huggingface import read_huggingface

        read_huggingface(path).write(scratch)

    name = hashlib.sha256(str(content).encode()).hexdigest()
    return Model.load(cached(f"models/{name}", convert))
