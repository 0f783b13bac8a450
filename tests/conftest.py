import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings
from support import EXAMPLES, make_checkpoint, read_jsonl

from typevec import Encoder, Entity, Index, export_model
from typevec.cli import main

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["TYPEVEC_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["HF_HUB_OFFLINE"] = "1"


@pytest.fixture(scope="session")
def encoder(_own_cache):
    return Encoder.load(device="cpu")


@pytest.fixture(scope="session")
def tiny_checkpoint(tmp_path_factory) -> Path:
    return make_checkpoint(tmp_path_factory.mktemp("checkpoint"), "bert")


@pytest.fixture(scope="session")
def tiny_model(tiny_checkpoint, tmp_path_factory, _own_cache) -> Path:
    folder = tmp_path_factory.mktemp("models") / "tiny"
    export_model(tiny_checkpoint, folder)
    return folder


@pytest.fixture(scope="session")
def tiny(tiny_model):
    return Encoder.load(tiny_model, device="cpu", precision="fp32", top_k=16)


@pytest.fixture(scope="session")
def entities():
    return [
        Entity(e["name"], e["description"], id=e["id"], aliases=e.get("aliases", ()))
        for e in read_jsonl(EXAMPLES / "entities.jsonl")
    ]


@pytest.fixture(scope="session")
def index(entities, encoder):
    return Index.build(entities, encoder)


@pytest.fixture(scope="session")
def kb(index, tmp_path_factory) -> Path:
    """The examples' index, saved. Tests that change one take a copy."""
    index.save(folder := tmp_path_factory.mktemp("kb"))
    return folder


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command in an empty folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*args, status=0, input=None):
        result = CliRunner().invoke(main, [*map(str, args)], input=input, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run
