import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import mention_rows, write_jsonl

from typevec.jobs import executors, sizing
from typevec.jobs.sizing import Pace, Room, Watch, places
from typevec.runtime.devices import CPU

HOUR = 3600


@pytest.mark.parametrize(
    ("pace", "room", "expected"),
    [
        (Pace(1.0, HOUR), Room(32, 99, {}), ["cpu"] * 32),  # a sheet
        (Pace(5.0, HOUR), Room(32, 99, {}), ["cpu"] * 7),  # the model has threads of its own
        (Pace(1.0, HOUR), Room(32, 3, {}), ["cpu"] * 3),
        (Pace(1.0, HOUR), Room(32, 1, {}), []),
        (Pace(1.9, HOUR), Room(2, 99, {}), []),
        (Pace(0.2, HOUR), Room(1, 99, {}), []),
        (Pace(1.0, 2), Room(32, 99, {}), []),  # starting them would take longer
        (Pace(2.0, HOUR), Room(16, 99, {"cuda:0": 19}), ["cuda:0"] * 8),
        (Pace(2.0, HOUR), Room(16, 99, {"cuda:0": 2}), ["cuda:0"] * 2),
        (Pace(2.0, HOUR), Room(16, 99, {"cuda:0": 0}), []),
        (Pace(2.0, HOUR), Room(2, 99, {"cuda:0": 9, "cuda:1": 9}), ["cuda:0", "cuda:1"]),
        (Pace(1.0, HOUR), Room(4, 99, {"cuda:0": 1, "cuda:1": 9}), ["cuda:0"] + ["cuda:1"] * 3),
    ],
)
def test_processes_fill_the_machine(pace, room, expected):
    assert places(pace, room) == expected


@given(
    st.floats(0, 64),
    st.integers(1, 64),
    st.integers(0, 99),
    st.dictionaries(st.sampled_from(["cuda:0", "cuda:1"]), st.integers(0, 9)),
)
def test_no_memory_is_overfilled(busy, cores, memory, gpus):
    found = places(Pace(busy, HOUR), Room(cores, memory, gpus))
    assert len(found) <= min(memory, max(cores, len(gpus)))
    assert all(found.count(name) <= gpus[name] for name in found if gpus)


def test_the_pace_leaves_out_resumed_shards_and_the_first(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(time, "process_time", lambda: 1.5 * clock[0])
    watch, paces = Watch(), []
    for clock[0], share, was_run in [(1, 0.5, False), (9, 0.1, True), (11, 0.1, True)]:
        paces.append(watch.finished(share, was_run))
    assert paces[:2] == [None, None]
    assert (paces[2].busy, paces[2].left) == pytest.approx((1.5, 6))


def test_this_machine_has_room():
    room = Room.here(CPU, any_gpu=True)
    assert room.cores >= 1 and room.memory >= 1 and room.gpus == {}


def test_a_job_that_spreads_gives_the_same_shards(cli, tiny_model, monkeypatch):
    rows = write_jsonl("in.jsonl", mention_rows(3000))
    job = ["embed", rows, "--model", tiny_model, "--top-k", 8, "--shard-size", 250, "-o"]
    monkeypatch.setattr(sizing, "_WATCHED", 0)
    monkeypatch.setattr(executors, "places", lambda pace, room: ["cpu"] * 2)
    for limit in ("--workers", "--threads"):
        assert "processes" not in cli(*job, f"one{limit}/", limit, 1).stderr
    assert "Going on in 2 processes" in cli(*job, "spread/").stderr
    one, spread = (
        [f.read_bytes() for f in sorted(Path(n).iterdir())] for n in ("one--workers", "spread")
    )
    assert one == spread and len(one) == 12
