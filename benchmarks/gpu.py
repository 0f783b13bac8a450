"""All that has to be checked on a GPU, in under eight minutes, with no data and no download.

python benchmarks/gpu.py
python benchmarks/gpu.py --device cpu --output rehearsal.json    # the same steps, tiny, with no GPU

It writes results/gpu.json and prints its tables, which gpu_report.py puts into the docs. --only
takes a regular expression for the steps' names. --minutes scales every time limit. Models go to a
temporary folder of about 10 GB; --work names a new folder instead, which is kept with each step's log.
"""

import json
import signal
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from common import Json, arguments
from gpu_report import tables
from gpu_runner import Runner
from gpu_steps import MINUTES, chosen

from typevec.benchmark import timing
from typevec.support import storage

RESULTS = Path(__file__).resolve().parent / "results/gpu.json"


def main() -> None:
    start = time.monotonic()
    args = arguments(__doc__, device="cuda", output="", only="", work="", minutes=float(MINUTES))
    machine, steps = timing.machine(), chosen(args.only)
    if args.device not in ("cuda", "cpu"):
        sys.exit(f"--device is {args.device}; use cuda, or cpu to rehearse")
    if args.device == "cuda" and not machine["gpus"]:
        sys.exit("NVIDIA's driver shows no GPU; to rehearse, pass --device cpu and --output")
    if not args.output and (args.device == "cpu" or args.only):
        sys.exit(f"Pass --output, since {RESULTS.name} is for a whole run on a GPU")
    if not steps or args.minutes <= 0:
        sys.exit("--only must match a step's name, and --minutes must be above 0")
    if args.work and Path(args.work).exists():
        sys.exit(f"{args.work} exists; --work takes a new folder")
    output, outcomes = Path(args.output or RESULTS), {}
    stored = {"machine": machine, "device": args.device, "steps": outcomes}

    def keep(name: str, outcome: Json) -> None:
        outcomes[name], stored["seconds"] = outcome, round(time.monotonic() - start, 1)
        with storage.atomic(output) as scratch:
            scratch.write_text(json.dumps(stored, indent=1) + "\n")
        print(f"{name}: {outcome['status']}", outcome.get("reason", ""), file=sys.stderr)

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the steps are stopped too
    with ExitStack() as stack:
        work = args.work or stack.enter_context(tempfile.TemporaryDirectory(prefix="typevec-gpu-"))
        Runner(Path(work).resolve(), args.device, args.minutes / MINUTES, keep).run(steps)
    print(tables(stored))
    print(f"Wrote {output}", file=sys.stderr)
    sys.exit(any(outcome["status"] == "failed" for outcome in outcomes.values()))


if __name__ == "__main__":
    main()
