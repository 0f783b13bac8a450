import pytest

from typevec.benchmark import timing
from typevec.benchmark.measures import sample_items


@pytest.fixture
def run(monkeypatch):
    """Takes a millisecond a row, on a clock of its own."""

    def run(rows):
        run.calls.append(list(rows))

    run.calls = []
    monkeypatch.setattr(timing.time, "perf_counter", lambda: sum(map(len, run.calls)) / 1000)
    return run


def test_latencies_are_of_whole_batches_that_go_on_through_the_rows(run):
    assert timing.latencies(run, range(7), 3, calls=3, first=1) == pytest.approx([0.003] * 3)
    assert run.calls == [[3, 4, 5], [0, 1, 2], [3, 4, 5]]
    found = timing.percentiles([n / 1000 for n in range(101)])
    assert found == pytest.approx({"p50": 50, "p95": 95, "p99": 99})


def test_as_many_rows_are_timed_as_fill_the_time(run):
    assert timing.rows_for(run, range(10_000), 2) == 2000
    assert timing.rows_for(run, range(50), 2) == 50


def test_no_sample_row_repeats_or_shares_its_pass(tiny):
    sequences = tiny.engines[0].sequencer(sample_items(500))
    assert len(sequences.second_segment) == 500
