"""ONNX Runtime's real CUDA provider, over a runtime that computes nothing: `idle_cuda.c`.

It shows where nodes are placed, that kernels accept their inputs, and what is copied and captured.
"""

import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import onnxruntime
import pytest

PROVIDER = Path(onnxruntime.__file__).parent / "capi/libonnxruntime_providers_cuda.so"
HEADERS = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include")
LIBRARIES = "cudart.so.13 cublas.so.13 cublasLt.so.13 curand.so.10 cuda.so.1 cudnn.so.9".split()
TO_DEVICE, TO_HOST = "1", "2"

pytestmark = pytest.mark.skipif(
    not (PROVIDER.exists() and (HEADERS / "cuda.h").exists() and shutil.which("gcc"))
    or Path("/dev/nvidiactl").exists(),
    reason="needs gcc, CUDA's headers, and no real GPU",
)

START = """
import os, sys
from concurrent.futures import ThreadPoolExecutor
from typevec import Encoder, Mention
from typevec.export.parity import Parity
from typevec.runtime import engine
from typevec.runtime.gpu import replay
Parity.passed, replay.agree = True, lambda *_: True  # no value means anything here
engine.Pending.result = engine.Pending.unchecked
engine.np = replay.np = type("Finite", (), {**vars(engine.np), "isfinite": engine.np.ones_like})
def mentions(count):
    return [Mention(f"Paris {n}" + " again" * (n % 50), 0, 5) for n in range(count)]
def forget():
    os.truncate(os.environ["IDLE_CUDA_LOG"], 0)
encoder = Encoder.load(sys.argv[1])
assert encoder.where == "cuda:0 in fp16"
"""


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda")
    needed = subprocess.check_output(["nm", "-D", "--undefined-only", PROVIDER], text=True)
    names = re.findall(r"U (_*cu\w+)", needed)
    rest = "".join(f"__attribute__((weak)) int {name}() {{ return 0; }}\n" for name in names)
    (folder / "rest.c").write_text(rest)
    sources = [Path(__file__).with_name("idle_cuda.c"), "rest.c"]
    subprocess.run(["gcc", "-c", "-fPIC", f"-I{HEADERS}", *sources], cwd=folder, check=True)
    for name in LIBRARIES:
        link = ["-o", f"lib{name}", f"-Wl,-soname,lib{name},--default-symver"]
        subprocess.run(["gcc", "-shared", "idle_cuda.o", "rest.o", *link], cwd=folder, check=True)
    return folder


@pytest.fixture
def calls(runtime, tiny_model, tmp_path):
    """Runs a script, and returns each call's name, its detail, and whether it was in a capture."""

    def run(script, start=START, libraries=runtime, **variables):
        log = tmp_path / "log"
        log.touch()
        own = {"LD_LIBRARY_PATH": libraries, "IDLE_CUDA_LOG": log, "TYPEVEC_CACHE": tmp_path}
        own |= {"TYPEVEC_CUDA_GRAPHS": "", **variables}
        line = [sys.executable, "-c", start + script, tiny_model]
        done = subprocess.run(line, env=os.environ | own, capture_output=True, text=True)
        assert not done.returncode and not done.stderr, done.stderr
        return [tuple(line.split()) for line in log.read_text().splitlines()]

    return run


def test_a_small_call_is_one_copy_in_one_launch_and_one_copy_out(calls):
    found = calls(
        """
for _ in range(3):
    encoder.embed(mentions(3))
forget()
other = [Mention(text, 0, 4) for text in ("Rome is old", "Oslo", "Lima in Peru", "Bern.")]
assert ThreadPoolExecutor().submit(encoder.embed, other).result().type_ids.shape == (4, 128)
""",
        TYPEVEC_CUDA_GRAPHS="1",
    )
    work = [
        (name, detail) for name, detail, _ in found if name not in ("wait", "device", "context")
    ]
    assert [name for name, _ in work] == ["wait_for_copy", "replay", "wait_for_copy"]
    assert (work[0][1], work[2][1]) == (TO_DEVICE, TO_HOST)


def test_a_capture_holds_only_what_can_be_replayed(calls):
    found = calls(
        """
for size in (1, 8, 64):
    for _ in range(3):
        encoder.embed(mentions(size))
""",
        TYPEVEC_CUDA_GRAPHS="1",
    )
    captured = Counter(name for name, _, capturing in found if capturing == "1")
    assert captured["capture"] == 3 and captured.keys() <= {"capture", "kernel", "copy", "device"}
    assert not {("copy", TO_DEVICE, "1"), ("copy", TO_HOST, "1")} & set(found)


def test_large_calls_are_packed_and_bring_back_only_the_top_types(calls):
    found = calls("""
encoder.embed(mentions(1))
forget()
assert len(encoder.embed(mentions(5000))) == 5000
(session,) = encoder.engines[0]._sessions.values()
assert "real_tokens" in session.inputs
""")
    inward = sum(name == "wait_for_copy" and kind == TO_DEVICE for name, kind, _ in found)
    outward = sum("copy" in name and kind == TO_HOST for name, kind, _ in found)
    batches = outward // 2
    assert 4 <= batches <= 8 and outward == 2 * batches and inward == 7 * batches
    assert ("wait", "-1", "0") not in found  # no batch waits for the whole device


def test_plain_text_is_tagged_and_typed_with_no_trip_to_the_host_on_the_way(calls):
    found = calls("""
from typevec.runtime.reading import FoundMention, Layout
from typevec.runtime.sessions import top_types
(own,) = Encoder.load().engines
layout = Layout(own.sequencer, ["Paris is far from Rome.", "Oslo"])
def both_halves():
    reading, tags = own.tagged(layout, own.tag(layout))
    assert tags.shape == (len(layout.tokens), 5)
    name = FoundMention("Paris", 0, 5, reading=reading, pool=(0, 1, 2))
    own.submit([name], engine.replace(top_types(8), half="pool")).result()
both_halves()
forget()
both_halves()
""")
    outward = sum("copy" in name and kind == TO_HOST for name, kind, _ in found)
    assert outward == 4  # the states and tags, and then the types and probabilities


def test_without_cudnn_auto_is_the_cpu(calls, runtime, tmp_path):
    partial = shutil.copytree(runtime, tmp_path / "cuda", ignore=shutil.ignore_patterns("*cudnn*"))
    script = """
import sys, typevec
from typevec.runtime.devices import why_no_cuda
assert typevec.Encoder.load(sys.argv[1]).device == "cpu" and "libcudnn" in why_no_cuda()
"""
    assert calls(script, start="", libraries=partial) == []


def test_a_library_call_captures_nothing_and_leaves_the_callers_gpu_current(calls):
    found = calls("""
for _ in range(5):
    encoder.embed(mentions(3))
""")
    names = [name for name, _, _ in found]
    assert "kernel" in names and "capture" not in names
    assert [call for call in found if call[0] in ("device", "context")][-1] == ("context", "7", "0")


@pytest.mark.parametrize(("variable", "captures"), [("", True), ("0", False)])
def test_the_command_line_captures_unless_told_not_to(variable, captures, calls):
    script = """
from typevec.cli import main
main(["benchmark", "--seconds=0.001", "--json", "--model", sys.argv[1]])
"""
    quick = """
import logging
from typevec.benchmark import measures, timing
logging.disable(logging.INFO)
measures._cold_start, measures.MOST_ITEMS["cuda"], timing.BATCH_SIZES = lambda _: 0, 2, [1]
"""
    found = calls(quick + script, TYPEVEC_CUDA_GRAPHS=variable)
    assert any(name == "capture" for name, _, _ in found) == captures


CHOOSE = """
import os, sys
from typevec.errors import DeviceError
from typevec.runtime.devices import choose_device, why_no_cuda
def refusal(call, *arguments):
    try:
        call(*arguments)
    except DeviceError as error:
        return str(error)
"""


def test_a_gpu_that_runs_no_kernel_is_passed_over(calls):
    script = """
assert str(choose_device("auto")) == "cpu" and "has no code for GPU 0" in why_no_cuda()
os.environ["IDLE_CUDA_NO_CODE"] = "0"
assert str(choose_device("auto")) == str(choose_device("cuda")) == "cuda:1" and not why_no_cuda()
assert "has no code for GPU 0 (Idle H100)" in refusal(choose_device, "cuda:0")
assert "the last GPU is number 1" in refusal(choose_device, "cuda:2")
"""
    found = calls(script, start=CHOOSE, IDLE_CUDA_NO_CODE="01")
    assert {gpu for name, gpu, _ in found if name == "kernel"} == {"1"}


def test_a_named_gpu_is_the_only_one_opened(calls):
    start = START.replace("[1])", '[1], device="cuda:1")').replace("cuda:0", "cuda:1")
    found = calls("encoder.embed(mentions(3000))", start=start)
    assert {gpu for name, gpu, _ in found if name in ("device", "kernel")} == {"1"}


def test_a_full_gpu_is_called_full_and_is_tried_again(calls):
    script = """
from typevec import Encoder
assert "GPU 0 (Idle H100) has too little free memory" in refusal(choose_device, "cuda")
del os.environ["IDLE_CUDA_FULL"]
assert str(choose_device("auto")) == "cuda:0"
os.environ["IDLE_CUDA_FULL"] = "1"
message = refusal(Encoder.load, sys.argv[1])
assert message == "cuda:0 has too little free memory for the model", message
"""
    assert ("kernel", "0", "0") in calls(script, start=CHOOSE, IDLE_CUDA_FULL="1")
