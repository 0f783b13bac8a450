"""One measurement of speed.py, in a process of its own. It runs under release 0.1.0 too.

python benchmarks/timed.py {sheet,marked,plain,tfidf} INPUT INDEX [MODEL]

A few rows warm the process up, and the rest are timed once, so no row is seen twice.
"""

import gc
import json
import sys
import time
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from typevec import Encoder, Index, Linker, Mention

WARM_UP = 20  # one row in so many


def timed(run: Callable[[], Any]) -> tuple[dict[str, float], Any]:
    gc.collect()  # or the setting up would be paid for here
    wall, cpu = time.perf_counter(), time.process_time()
    result = run()
    return {"seconds": time.perf_counter() - wall, "cpu": time.process_time() - cpu}, result


def without_the_model(linker: Linker, mentions: list[Mention]) -> dict[str, Any]:
    """The time to embed them, and then to link them with those vectors handed over."""
    embedding, vectors = timed(lambda: linker.encoder.embed(mentions))
    place = {id(mention): at for at, mention in enumerate(mentions)}
    linker.encoder.pipeline = lambda chunks: (
        (tag, vectors[[place[id(item)] for item in items]]) for tag, items in chunks
    )
    from typevec.files.memory import as_rows

    linking, tables = timed(lambda: [*linker.link_rows(as_rows(mentions, "link"), {})])
    assert sum(map(len, tables)) == len(mentions)
    return {"count": len(mentions), "embedding": embedding, **linking}


def measure(work: str, rows: list[Any], index: Index, model: str | None = None) -> dict[str, Any]:
    first, rest = rows[: len(rows) // WARM_UP], rows[len(rows) // WARM_UP :]
    if work == "tfidf":
        from tfidf_join import Join

        join = Join([entity.name for entity in index])
        join(first)
        return timed(lambda: join(rest))[0] | {"count": len(rest)}
    linker = Linker(Encoder.for_index(index, model, device="cpu"), index)
    if work == "sheet":
        linker.link(pa.table({"name": first}))
        return timed(lambda: linker.link(pa.table({"name": rest})))[0] | {"count": len(rest)}
    if work == "plain":
        linker.link(first)
        words = sum(len(text.split()) for text in rest)
        return timed(lambda: linker.link(pa.table({"text": rest})))[0] | {"count": words}
    linker.link(first)
    mentions = [Mention(r["text"], m["start"], m["end"]) for r in rest for m in r["mentions"]]
    return without_the_model(linker, mentions)


if __name__ == "__main__":
    work, path, folder, *model = sys.argv[1:]
    with open(path, "rb") as file:
        print(json.dumps(measure(work, json.load(file), Index.load(folder), *model)))
