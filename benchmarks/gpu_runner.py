"""Runs each step of gpu.py in a process of its own, which may fail, crash or hang."""

import contextlib
import importlib.util
import json
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from gpu_steps import ALL_SECONDS, SIDE_BY_SIDE_SECONDS, Place, Skipped, Step

from typevec.support.processes import usable_cores

Outcome = dict[str, Any]  # a `status`, with a `reason` or, if it passed, its `figures`
CHECKOUT = Path(__file__).resolve().parents[1]
_MOST_AT_ONCE = 5  # each takes some of the GPU's memory
_FEWEST_SECONDS = 3


class Runner:
    """`scale` multiplies every time limit. `keep` is given each outcome as it comes."""

    def __init__(
        self, work: Path, device: str, scale: float, keep: Callable[[str, Outcome], None]
    ) -> None:
        self._work, self._device, self._scale, self._keep = work, device, scale, keep
        self._outcomes: dict[str, Future[Outcome]] = {}
        self._lock, self._stopping = threading.Lock(), threading.Event()

    def run(self, steps: dict[str, Step]) -> None:
        (self._work / "logs").mkdir(parents=True)
        start, at_once = time.monotonic(), min(_MOST_AT_ONCE, max(2, usable_cores()))
        phases = (False, at_once, SIDE_BY_SIDE_SECONDS), (True, 1, ALL_SECONDS)
        for timed, threads, seconds in phases:
            end = start + seconds * self._scale
            with ThreadPoolExecutor(threads) as pool:
                try:
                    for name, step in steps.items():
                        if step.timed == timed:
                            self._outcomes[name] = pool.submit(self._take, name, step, end)
                    for outcome in self._outcomes.values():
                        outcome.result()
                except BaseException:  # the steps are in groups of their own, and get no Ctrl-C
                    self._stopping.set()
                    pool.shutdown(cancel_futures=True)
                    raise

    def _take(self, name: str, step: Step, end: float) -> Outcome:
        if reason := self._why_not(step, end):
            outcome = {"status": "skipped", "reason": reason}
        else:
            start = time.monotonic()
            outcome = self._in_process(name, step, min(step.seconds * self._scale, end - start))
            outcome["seconds"] = round(time.monotonic() - start, 1)
        if "reason" in outcome:  # the file is made to be published
            for path, word in (self._work, "WORK"), (sys.prefix, "ENV"), (CHECKOUT, "."):
                outcome["reason"] = outcome["reason"].replace(str(path), word)
        with self._lock:
            self._keep(name, outcome)
        return outcome

    def _why_not(self, step: Step, end: float) -> str | None:
        for package in step.packages:
            if not importlib.util.find_spec(package):
                return f"{package} is not installed"
        for name in step.after:
            if (earlier := self._outcomes[name].result())["status"] == "failed":
                return f"`{name}` failed"
            if earlier["status"] == "skipped":
                return earlier["reason"]
        if end - time.monotonic() < _FEWEST_SECONDS * self._scale:
            return "no time was left"
        return None

    def _in_process(self, name: str, step: Step, seconds: float) -> Outcome:
        log = self._work / "logs" / f"{name.replace(':', '')}.log"
        answer, end = log.with_suffix(".json"), time.monotonic() + seconds
        own = {"TYPEVEC_CACHE": str(self._work / "cache"), "HF_HUB_OFFLINE": "1"}
        with log.open("w") as file:
            process = subprocess.Popen(
                [sys.executable, __file__, answer, self._work, self._device, *step.call],
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                env=os.environ | own,
                start_new_session=True,
            )
        while process.poll() is None and time.monotonic() < end and not self._stopping.wait(0.02):
            pass
        status = process.poll()
        _end_with_children(process)
        if status is None:
            return {"status": "failed", "reason": f"stopped unfinished, with {seconds:.0f} s given"}
        if status == 0 and answer.exists():
            return json.loads(answer.read_text())
        last = log.read_text("utf-8", "replace").strip().rpartition("\n")[2]
        return {"status": "failed", "reason": f"its process ended with status {status}. {last}"}


def _end_with_children(process: subprocess.Popen[bytes]) -> None:
    if sys.platform != "win32":
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    elif process.poll() is None:
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)
    process.wait()


def _call(work: str, device: str, module: str, function: str, *arguments: str) -> Outcome:
    try:
        call = getattr(importlib.import_module(module), function)
        return {"status": "passed", "figures": call(Place(Path(work), device), *arguments)}
    except Skipped as reason:
        return {"status": "skipped", "reason": str(reason)}
    except Exception as error:
        traceback.print_exc()
        return {"status": "failed", "reason": f"{type(error).__name__}: {error}"}


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(_call(*sys.argv[2:]), default=float))
