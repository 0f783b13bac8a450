"""What a person at a terminal sees: tables, bars and progress."""

import re
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import orjson

if TYPE_CHECKING:
    import pyarrow as pa

    from typevec.jobs.bulk import Report, Status

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_BAR = 30
_SHOWN = 4


def printable(text: str, keep: str = "") -> str:
    """A user's text without the characters that would command a terminal."""
    return _CONTROL.sub(lambda match: match[0] if match[0] in keep else " ", text)


def is_terminal() -> bool:
    return sys.stdout.isatty()


def print_json(value: Any) -> None:
    sys.stdout.buffer.write(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY) + b"\n")
    sys.stdout.buffer.flush()


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = [Column(Text(printable(name)), overflow="fold") for name in header]
    table = Table(*columns, box=None, pad_edge=False, show_header=any(header))
    for row in rows:
        table.add_row(*(Text(printable(_cell(cell), keep="\n")) for cell in row))
    Console().print(table)


def print_fields(fields: Mapping[str, Any]) -> None:
    if is_terminal():
        print_table(["", ""], [(name.replace("_", " "), value) for name, value in fields.items()])
    else:
        print_json(fields)


def print_bars(title: str, types: Sequence[tuple[str, float]]) -> None:
    print_table([title, "", ""], [(name, f"{p:.2f}", "█" * round(p * _BAR)) for name, p in types])


def print_results(tables: Iterable["pa.Table"]) -> None:
    """A table for a terminal, and JSON Lines for a pipe."""
    from typevec.files.results import nested_rows
    from typevec.files.writers import write_json_lines

    for table in tables:
        if not is_terminal():
            write_json_lines(sys.stdout.buffer, [table])
            sys.stdout.buffer.flush()
        elif rows := [*map(_summary, nested_rows(table))]:
            print_table(list(rows[0]), [list(row.values()) for row in rows])


def _summary(row: dict[str, Any]) -> dict[str, Any]:
    shown = {"id": row["id"], "mention": row["mention"]}
    if "cluster_size" in row:
        return shown | {"cluster": row["cluster_name"], "size": row["cluster_size"]}
    if "neighbors" in row:
        ranked = [f"{n['cosine']:.2f} {_named(n)}" for n in row["neighbors"]]
        return shown | {"neighbors": "\n".join(ranked)}
    if "candidates" not in row:
        return shown | {"types": _shares(row["types"], 2 * _SHOWN)}
    candidates = row["candidates"] or []
    shown |= {"entity": row["entity_name"] or "NIL" if row["mention"] else ""}
    shown |= {"count": row["count"]} if type(row.get("count")) is int else {}
    score = "confidence" if "confidence" in row else "cosine"
    value = row.get("confidence", candidates[0]["cosine"] if candidates else None)
    shown[score] = "" if value is None else f"{value:.2f}"
    shown[score] = "decided" if row.get("decided") else shown[score]
    why = [f"rules: {', '.join(row['rules'])}"] if row.get("rules") else []
    for rank, candidate in enumerate(candidates):
        if rank and candidate[score] < 0.005:
            break
        line = f"{candidate[score]:.2f} {_named(candidate)}"
        if "shared_types" in candidate:
            line += f"\n  cosine {candidate['cosine']:.2f}: {_shares(candidate['shared_types'], _SHOWN)}"
        if "signals" in candidate:
            line += f"\n  signals: {_shares(candidate['signals'], _SHOWN + 1, '+.1f')}"
        why.append(line)
    return shown | {"candidates": "\n".join(why)}


def _named(entity: dict[str, Any]) -> str:
    """With the attributes that were asked for."""
    return " · ".join(own for name, own in entity.items() if name.startswith("entity_") and own)


def _shares(shares: Mapping[str, float], most: int, form: str = ".2f") -> str:
    return ", ".join(f"{name} {share:{form}}" for name, share in [*shares.items()][:most])


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return "\n".join(map(_cell, value))
    if isinstance(value, dict):
        return ", ".join(f"{name} {_cell(inner)}" for name, inner in value.items())
    return "" if value is None else f"{value:,}" if type(value) is int else str(value)


@contextmanager
def progress(label: str, shown: bool = True) -> Iterator["Report"]:
    """A bar on a terminal; elsewhere, such as in a log, a line every half minute."""
    describe = _Describer()
    if not sys.stderr.isatty() or not shown:
        last = time.monotonic()

        def log(status: "Status") -> None:
            nonlocal last
            line = describe(status)
            if shown and time.monotonic() - last > 30:
                last = time.monotonic()
                print(f"{label}: {status.fraction:.0%}, {line}", file=sys.stderr)

        yield log
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = TextColumn(label), BarColumn(20), TextColumn("{task.description}")
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda s: bar.update(
            task, description=describe(s), completed=s.fraction, total=1 if s.fraction else None
        )


class _Describer:
    """The rate counts from the first report, since loading and checking come before that."""

    def __init__(self) -> None:
        self._first: tuple[float, int] | None = None

    def __call__(self, status: "Status") -> str:
        now, done = time.monotonic(), status.rows - status.resumed_rows
        self._first = self._first or (now, done)
        parts = [f"{status.rows:,} rows"]
        if done > self._first[1] and now > self._first[0]:
            rate = (done - self._first[1]) / (now - self._first[0])
            parts.append(f"{rate:,.0f} a second")
            if status.fraction:
                left = round(status.rows * (1 / status.fraction - 1) / rate)
                parts.append(f"{left // 3600}:{left // 60 % 60:02}:{left % 60:02} left")
        if status.disk:
            parts.append(f"about {status.disk / 1e6:,.0f} MB in all")
        return ", ".join(parts)


def print_closing_line(status: "Status", rejects: Any) -> None:
    resumed = f" ({status.resumed_rows:,} from an earlier run)" if status.resumed_rows else ""
    where = f" (in {rejects})" if status.rejects else ""
    answers = status.answers
    counts = "".join(f"{count:,} {answer}, " for answer, count in answers.items())
    advice = (
        ". Most are NIL: check that the column of names and the knowledge base are the right ones, "
        "look at the candidates with --min-confidence 0, or label some rows for `typevec calibrate`"
    )
    print(
        f"Done: {status.rows:,} rows{resumed}, {status.rejects:,} rejects{where}, {counts}"
        f"{status.rate:,.0f} rows a second, on {status.where}"
        f"{advice * (answers['NIL'] > answers['linked'])}",
        file=sys.stderr,
    )
