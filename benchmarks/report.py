"""The suite's tables and plot, from its raw results, into PEERS.md.

python benchmarks/report.py benchmarks/results/suite-cpu.json

A CPU's figures are ratios to typevec's. A GPU's are absolute.
"""

import json
import re
from pathlib import Path

import numpy as np
from common import Json, arguments

from typevec.benchmark import timing
from typevec.support import storage

HERE = Path(__file__).resolve().parent
DOCS = HERE.parent / "docs"


def figures(workload: Json) -> list[Json]:
    """One entry a contestant that ran: typevec's defaults first, then by falling rate."""
    found = []
    for own in workload["contestants"]:
        if "failed" in own:
            continue
        by_hand = own["layout"] == "one-pass" and not own["name"].startswith("typevec")
        found.append(
            {
                "name": own["name"] + ", one pass by hand" * by_hand,
                "rate": workload["rows"] / np.median(own["end_to_end"]),
                "alone": workload["rows"] / np.median(own["model_alone"]),
                "parity": own["parity"],
                "memory": own["peak_memory_mb"],
                "start": own["cold_start_seconds"],
                "latency": {b: timing.percentiles(s) for b, s in own.get("latency", {}).items()},
            }
        )
    return sorted(found, key=lambda own: (own["name"] != "typevec", -own["rate"]))


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2f}" if value < 3 else f"{value:.1f}"


def table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def _section(workload: Json, relative: bool) -> str:
    rows = figures(workload)
    ours = rows[0]

    def shown(own: Json, key: str, unit: str | None = None) -> str:
        return _number(own[key] / ours[unit or key] if relative else own[key])

    def latency(own: Json, batch: str) -> str:
        unit = ours["latency"][batch]["p50"] if relative else 1
        return ", ".join(_number(value / unit) for value in own["latency"][batch].values())

    header = ["", "rate", "model alone", "cosine", "memory", "cold start"]
    header += [f"batch {batch}" for batch in ours["latency"]]
    cells = [
        [
            own["name"],
            shown(own, "rate"),
            shown(own, "alone", "rate"),
            "{mean:.4f}, {first_percentile:.3f}".format(**own["parity"]),
            shown(own, "memory"),
            shown(own, "start"),
            *(latency(own, batch) for batch in ours["latency"]),
        ]
        for own in rows
    ]
    tokens = " and ".join(f"{n:.0f} as {k}" for k, n in workload["tokens_a_row"].items())
    failed = [
        f"\n{c['name']} failed: {c['failed']}\n" for c in workload["contestants"] if "failed" in c
    ]
    about = f"{workload['rows']:,} mentions. Tokens a mention: {tokens}."
    return f"### {workload['title']}\n\n{about}\n\n{table(header, cells)}{''.join(failed)}"


def tables(results: Json) -> str:
    relative = results["device"] == "cpu"
    parts = [_section(workload, relative) for workload in results["workloads"].values()]
    return "\n".join(parts)


def plot(results: Json, path: Path) -> None:
    from matplotlib.figure import Figure

    workloads = list(results["workloads"].values())
    relative = results["device"] == "cpu"
    lines = -(-len(workloads) // 2)
    figure = Figure(figsize=(13, 4.4 * lines), layout="constrained")
    for number, workload in enumerate(workloads, 1):
        rows, axes = figures(workload), figure.add_subplot(lines, 2, number)
        unit = rows[0]["rate"] if relative else 1
        colours = ["#1f6fb2" if own["name"].startswith("typevec") else "#a8adb3" for own in rows]
        bars = axes.barh([o["name"] for o in rows], [o["rate"] / unit for o in rows], color=colours)
        labels = [f"{_number(o['rate'] / unit)} (cosine {o['parity']['mean']:.3f})" for o in rows]
        axes.bar_label(bars, labels, padding=3, fontsize=8)
        axes.set(
            title=workload["title"], xlabel="mentions a second" + ", over typevec's" * relative
        )
        axes.invert_yaxis()
        axes.margins(x=0.4, y=0.02)
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=90)


def write(raw: Path) -> None:
    stored = json.loads(raw.read_text())
    results, machine, page = stored["results"], stored["machine"], HERE / "PEERS.md"
    device = results["device"]
    plot(results, HERE / f"results/suite-{device}.png")
    hardware = ", ".join([*machine["gpus"][:1], machine["cpu"], *machine["cpu_features"]])
    body = (
        f"On {hardware}; {results['threads']} threads.\n\n"
        f"![Each contestant's rate](results/suite-{device}.png)\n\n{tables(results)}"
    )
    fill(page, device, body)


def fill(page: Path, marker: str, body: str) -> None:
    """Replace what lies between a page's two comments of that name."""
    between = re.compile(f"(?<=<!-- {marker} -->\n).*(?=<!-- /{marker} -->)", re.S)
    with storage.atomic(page) as scratch:
        scratch.write_text(between.sub(lambda _: body, page.read_text("utf-8")), "utf-8")
    print(body)


if __name__ == "__main__":
    write(arguments(__doc__, "raw").raw)
