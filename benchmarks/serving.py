"""Latency and rate of `typevec serve` on loopback, with one mention a request.

python benchmarks/serving.py DATA WORK      (after entities.py; Linux, for the server's memory)

The clients share the machine with the server, and take some of its cores.
"""

import asyncio
import itertools
import re
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import orjson
from common import Json, arguments, linking_set, mentions_of, record, seconds

from typevec import Encoder, Index, Linker, Mention

SECONDS = 4


class Client:
    """Bare HTTP/1.1 on kept connections: a full client would cost more than the server does."""

    def __init__(self, port: int, path: str) -> None:
        self._port, self._idle = port, []
        head = b"POST /%s HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: %d\r\n\r\n"
        bodies = [
            orjson.dumps([{"text": m.text, "start": m.start, "end": m.end}]) for m in mentions
        ]
        self._requests = itertools.cycle(
            [head % (path.encode(), len(body)) + body for body in bodies]
        )

    async def ask(self) -> tuple[int, float]:
        start = time.perf_counter()
        reader, writer = (
            self._idle.pop()
            if self._idle
            else await asyncio.open_connection("127.0.0.1", self._port)
        )
        writer.write(next(self._requests))
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        self._idle.append((reader, writer))
        return int(head[9:12]), time.perf_counter() - start


async def closed_loop(client: Client, clients: int) -> list[tuple[int, float]]:
    async def one() -> list[tuple[int, float]]:
        answers = []
        while time.perf_counter() < end:
            answers.append(await client.ask())
        return answers

    end = time.perf_counter() + SECONDS
    return [
        answer for own in await asyncio.gather(*(one() for _ in range(clients))) for answer in own
    ]


async def open_loop(client: Client, rate: float) -> list[tuple[int, float]]:
    start, tasks = time.perf_counter(), []
    for number in range(int(rate * SECONDS)):
        if (wait := start + number / rate - time.perf_counter()) > 0:
            await asyncio.sleep(wait)
        tasks.append(asyncio.create_task(client.ask()))
    return await asyncio.gather(*tasks)


def summary(answers: list[tuple[int, float]], bulk: float, alone: float) -> Json:
    times = [time for status, time in answers if status == 200]
    percentiles = dict(
        zip(("p50", "p95", "p99"), np.percentile(times, [50, 95, 99]) / alone, strict=True)
    )
    return {
        "rate_over_bulk": len(times) / SECONDS / bulk,
        "latency_over_python_call": percentiles,
        "statuses": Counter(s for s, _ in answers),
    }


def memory(pid: int) -> int:
    return int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


args = arguments(__doc__, "data", "work")
# One mention a text, so that bulk has no windows to share that single requests lack.
snippets = (
    (m, max(0, m.start - 70)) for m in mentions_of(linking_set(args.data, "wned-wiki"))[:3000]
)
mentions = [
    Mention(m.text[left : m.end + 70], m.start - left, m.end - left) for m, left in snippets
]
index = Index.load(args.work / "index")
encoder, results = Encoder.for_index(index), {}
command = [sys.executable, "-m", "typevec", "serve", "--kb", args.work / "index", "--port", "0"]
with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
    try:
        port = int(next(line for line in server.stderr if "Serving on" in line).rpartition(":")[2])
        for path, call in {"embed": encoder.embed, "link": Linker(encoder, index).link}.items():
            bulk = len(mentions) / seconds({"": lambda call=call: call(mentions)}, 2)[""]
            alone = np.median(
                [seconds({"": lambda m=m, call=call: call([m])}, 1)[""] for m in mentions[:600]]
            )
            own = results[path] = {}
            for clients in (1, 8, 64):
                own[f"{clients} clients"] = summary(
                    asyncio.run(closed_loop(Client(port, path), clients)), bulk, alone
                )
            own["added_ms_with_one_client"] = (
                1e3 * alone * (own["1 clients"]["latency_over_python_call"]["p50"] - 1)
            )
            most, sizes = own["64 clients"]["rate_over_bulk"] * bulk, []
            for load in (0.25, 0.5, 0.75, 2, 2, 2):
                own[f"{load} times that rate"] = summary(
                    asyncio.run(open_loop(Client(port, path), load * most)), bulk, alone
                )
                sizes.append(memory(server.pid))
            own["memory_after_last_overload_over_first"] = sizes[-1] / sizes[-3]
    finally:
        server.terminate()
record("serving", results)
