"""Memory and waiting under inputs that once made them grow, and the main job, beside another typevec.

python benchmarks/limits.py DATA WORK --other PYTHON      (after entities.py)

PYTHON has the typevec to compare with, and WORK/other-index is its index of the same entities.
"""

import json
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from common import Json, arguments, command, linking_set, read_rows, record, write_rows

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


def run(*words: object) -> tuple[float, float]:
    return command("-m", "typevec", *words, python=python)


def namesakes(entities: int, rows: list[Json]) -> float:
    towns = (
        {"id": n, "name": "Springfield", "description": f"A town in county {n}."}
        for n in range(entities)
    )
    run(
        "index",
        "build",
        write_rows(folder / "towns.jsonl", towns),
        "-o",
        kb := folder / f"kb{entities}",
    )
    return run(
        "link", write_rows(folder / "rows.jsonl", rows), "--kb", kb, "-o", folder / "out.parquet"
    )[1]


def files(count: int) -> float:
    (many := folder / f"files{count}").mkdir()
    for number in range(count):
        (many / f"{number}.csv").write_text(f"name\nFirm {number}\n")
    return run("link", many, "--kb", EXAMPLES / "entities.jsonl", "-o", folder / "out.parquet")[0]


def longest_waits() -> Json:
    """Of a small request while a large one runs, in seconds."""
    text = " ".join(
        row["text"] for row in read_rows(args.data / "news/current-events-train.jsonl.gz")
    )
    inline = [{"name": f"Firm {n}", "description": text[90 * n :][:300]} for n in range(9000)]
    large = {
        "a document of 900 KB": ("link", [{"text": text[:900_000]}]),
        "one mention in 3 MB": ("embed", [{"text": text[:3_000_000], "start": 0, "end": 5}]),
        "9,000 inline candidates": (
            "link",
            [{"text": "Firm 1 won.", "mention": "Firm 1", "candidates": inline}],
        ),
        "9,000 mentions": (
            "embed",
            [
                {"text": own["description"], "mention": own["description"].split()[1]}
                for own in inline
            ],
        ),
    }
    small = json.dumps(read_rows(EXAMPLES / "mentions.jsonl")[:2]).encode()
    serve, waits = [python, "-m", "typevec", "serve", "--port", "0", "--kb", index], {}
    for label, (path, rows) in large.items():
        with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True, cwd=folder) as server:
            url = next(line.split()[-1] for line in server.stderr or () if "Serving on" in line)
            body, times = json.dumps(rows).encode(), []
            with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as client:
                head = f"POST /{path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
                client.sendall(head.encode() + body)
                until = time.perf_counter() + 8
                while (start := time.perf_counter()) < until:
                    urllib.request.urlopen(f"{url}/link", small).read()
                    times.append(time.perf_counter() - start)
            waits[label] = max(times)
            server.kill()
    return waits


def main_job() -> Json:
    rows = linking_set(args.data, "wned-wiki")
    path, output = write_rows(folder / "wned.jsonl", rows), folder / "wned-links.jsonl"
    seconds, peak = min(run("link", path, "--kb", index, "-o", output) for _ in range(2))
    golds = [m["gold"] if m["gold"] in known else None for row in rows for m in row["mentions"]]
    right = [link["entity"] == gold for link, gold in zip(read_rows(output), golds, strict=True)]
    return {
        "accuracy": sum(right) / len(right),
        "mentions_a_second": len(right) / seconds,
        "peak_mb": peak,
    }


args, results = arguments(__doc__, "data", "work", other=None, own=sys.executable), {}
known = {entity["name"] for entity in read_rows(args.data / "wikipedia/entities.jsonl.gz")}
for name, python, index in (("typevec", args.own, "index"), ("other", args.other, "other-index")):
    with tempfile.TemporaryDirectory() as scratch:
        if python:
            folder, index = Path(scratch), args.work.resolve() / index
            mentions = [
                {"text": f"Road {n} leads to Springfield.", "mention": "Springfield"}
                for n in range(4000)
            ]
            results[name] = {
                "MB for 4,000 mentions with 1,500 namesakes": namesakes(1500, mentions),
                "MB for 20,000 equal names with 100 namesakes": namesakes(
                    100, [{"name": "Springfield"}] * 20_000
                ),
                "time of 2,000 files over 200": files(2000) / files(200),
                "longest wait": longest_waits(),
                "wned-wiki": main_job(),
            }
record("limits", results)
