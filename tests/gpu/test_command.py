"""`benchmarks/gpu.py`, rehearsed on the CPU."""

import contextlib
import importlib
import importlib.util
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
PAGE = BENCHMARKS.parent / "docs/unverified.md"
# One step of each kind. The others differ from these only in their model.
PASSING = ["device", "catalogue", "parity", "6-layer model", "plain text", "overflow", "training"]
PASSING += ["several devices", "6-layer: typevec", "6-layer: ONNX Runtime recipe", "linked"]
PASSING += ["CUDA graphs", "documents: typevec"]


def script(name, *arguments, **variables):
    line = [sys.executable, BENCHMARKS / name, *arguments]
    return subprocess.run(line, env=os.environ | variables, capture_output=True, text=True)


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module


def test_the_rehearsal_goes_on_past_a_failure_and_makes_the_tables(tmp_path, module):
    (tmp_path / "sentence_transformers.py").write_text("raise ImportError('a broken install')")
    broken, output = "6-layer: sentence-transformers", tmp_path / "gpu.json"
    only = "|".join(f"^{name}$" for name in [*PASSING, broken, "TensorRT: typevec"])
    options = ["--device=cpu", "--output", output, "--only", only, "--minutes=120"]
    done = script("gpu.py", *options, PYTHONPATH=str(tmp_path))
    stored = json.loads(output.read_text())
    steps = stored["steps"]

    assert {name for name in steps if steps[name]["status"] == "passed"} == {*PASSING}, done.stderr
    assert done.returncode == 1 and steps[broken]["reason"] == "ImportError: a broken install"
    assert steps["TensorRT: typevec"]["status"] == "skipped"
    if not importlib.util.find_spec("tensorrt_libs"):
        assert steps["TensorRT"]["reason"] == "tensorrt_libs is not installed"
    assert steps["linked"]["figures"]["rows"] == steps["catalogue"]["figures"]["mentions"]
    assert steps["overflow"]["figures"]["rows"] >= 1

    ours, recipe = (steps[f"6-layer: {n}"]["figures"] for n in ("typevec", "ONNX Runtime recipe"))
    assert recipe["cosine"] > 0.999
    assert f"| 80,000 | {ours['rate']:,.0f} | failed | {recipe['rate']:,.0f} |" in done.stdout
    assert done.stdout == module("gpu_report").tables(stored) + "\n"
    page, refused = PAGE.read_bytes(), script("gpu_report.py", output)
    assert refused.returncode and "rehearsal" in refused.stderr and PAGE.read_bytes() == page


STEPS = """
import os, subprocess, sys, time
def hang(place):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    (place.work / "child").write_text(str(child.pid))
    time.sleep(600)
def crash(place):
    print("no more in", place.work, flush=True)
    os._exit(3)
def answer(place):
    return {"device": place.device}
"""


def test_a_step_that_hangs_or_crashes_costs_only_those_that_need_it(tmp_path, module, monkeypatch):
    (tmp_path / "own_steps.py").write_text(STEPS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    step, found = module("gpu_steps").Step, {}
    steps = {
        "hang": step(("own_steps", "hang"), 2),
        "crash": step(("own_steps", "crash"), 100),
        "next": step(("own_steps", "answer"), 100, after=("crash",)),
        "extra": step(("own_steps", "answer"), 100, packages=("no_such_package",)),
        "last": step(("own_steps", "answer"), 100, timed=True),
    }
    module("gpu_runner").Runner(tmp_path, "cpu", 1, found.__setitem__).run(steps)
    assert {name: own.get("reason") or own["figures"] for name, own in found.items()} == {
        "hang": "stopped unfinished, with 2 s given",
        "crash": "its process ended with status 3. no more in WORK",
        "next": "`crash` failed",
        "extra": "no_such_package is not installed",
        "last": {"device": "cpu"},
    }
    for child in tmp_path.glob("child"):  # a slow machine may not have got that far
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(int(child.read_text()))
            while process.status() != psutil.STATUS_ZOMBIE:
                assert process.create_time() + 300 > time.time()


def test_no_step_starts_once_the_time_is_spent(tmp_path, module, monkeypatch):
    runner, found = module("gpu_runner"), {}
    monkeypatch.setattr(runner, "ALL_SECONDS", 0)
    steps = {"late": module("gpu_steps").Step(("gpu_checks", "device"), 100, timed=True)}
    runner.Runner(tmp_path, "cpu", 1, found.__setitem__).run(steps)
    assert found == {"late": {"status": "skipped", "reason": "no time was left"}}


def test_the_page_holds_the_recorded_run_and_no_other_figures(module):
    recorded = BENCHMARKS / "results/gpu.json"
    stored = json.loads(recorded.read_text()) if recorded.exists() else None
    assert stored is None or stored["device"] == "cuda"
    assert f"<!-- gpu -->\n{module('gpu_report').tables(stored)}<!-- /gpu -->" in PAGE.read_text()
