import errno
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import duckdb
import pandas as pd
import polars as pl
import psutil
import pyarrow.parquet as pq
import pytest
from support import mention_rows, read_jsonl, sentence, write_jsonl

from typevec import Index, TypeVectors
from typevec.errors import InputError, TypevecError
from typevec.jobs import on_ray, shards

ROWS = 12_000


@pytest.fixture(scope="module")
def job(tmp_path_factory, tiny_model):
    """A command, less its output. One row in a thousand is bad."""
    rows = mention_rows(ROWS)
    for row in rows[500::1000]:
        row["end"] = 999
    path = write_jsonl(tmp_path_factory.mktemp("input") / "in.jsonl", rows)
    return ["embed", path, "--model", tiny_model, "--top-k", 8, "--shard-size", 250, "--skip-bad"]


def start(*args, **options):
    command = [sys.executable, "-m", "typevec", *map(str, args)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options)


def finished(folder):
    return len(list(Path(folder).glob("part-*.parquet")))


def wait_for(process, folder, count):
    deadline = time.monotonic() + 120
    while finished(folder) < count and process.poll() is None:
        assert time.monotonic() < deadline
        time.sleep(0.002)


def interrupt(args, folder, rng, signals=(signal.SIGKILL, signal.SIGINT, signal.SIGKILL)):
    for number in signals:
        process = start(*args)
        wait_for(process, folder, finished(folder) + rng.randint(1, 6))
        time.sleep(rng.random() * 0.02)
        process.send_signal(number)
        process.communicate(timeout=60)
        assert process.returncode != 0


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


@pytest.mark.parametrize("workers", [1, 2])
def test_a_killed_job_resumes_to_the_same_shards(cli, job, workers):
    cli(*job, "-o", "whole/")
    interrupt([*job, "-o", "out/", "--workers", workers], "out", random.Random(workers))
    with pytest.raises(InputError, match="unfinished job"):
        TypeVectors.load("out")
    closing = cli(*job, "-o", "out/").stderr
    assert "from an earlier run), 12 rejects" in closing
    assert contents("out") == contents("whole")
    assert [r["row"] for r in read_jsonl(Path("out.rejects.jsonl"))] == list(range(501, ROWS, 1000))
    ids = [str(number) for number in range(ROWS) if number % 1000 != 500]
    assert pd.read_parquet("out/")["id"].tolist() == pl.read_parquet("out/")["id"].to_list() == ids
    assert duckdb.sql("select count(*) from 'out/*.parquet'").fetchall() == [(len(ids),)]


def test_a_single_file_appears_whole_and_resumes_too(cli, job):
    interrupt([*job, "-o", "out.csv"], ".out.csv.job", random.Random(3))
    assert not Path("out.csv").exists()
    assert "Resuming" in cli(*job, "-o", "out.csv").stderr
    cli(*job, "-o", "whole.csv")
    assert Path("out.csv").read_bytes() == Path("whole.csv").read_bytes()
    assert not list(Path().glob(".*"))


def test_an_index_build_resumes(cli, tiny_model):
    write_jsonl(
        "in.jsonl", [{"id": n, "name": r["text"]} for n, r in enumerate(mention_rows(ROWS))]
    )
    build = ["index", "build", "in.jsonl", "--model", tiny_model, "--shard-size", 250, "-o"]
    interrupt([*build, "kb"], ".kb.job", random.Random(4), [signal.SIGKILL])
    assert "Resuming" in cli(*build, "kb").stderr
    cli(*build, "whole")
    resumed, whole = (Index.load(name).catalogue.parts[0].segment.about for name in ("kb", "whole"))
    assert resumed.files == whole.files and not list(Path().glob(".*"))


def fill_disk_after(monkeypatch, count):
    write = shards.write_tables

    def failing(path, tables):
        if int(path.stem[5:]) >= count:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(path, tables)

    monkeypatch.setattr(shards, "write_tables", failing)


def test_resuming_keeps_the_precision_and_refuses_other_changes(cli, job, monkeypatch):
    shutil.copy(job[1], "in.jsonl")
    command = ["embed", "in.jsonl", *job[2:], "--limit", 2000, "-o", "out/"]
    with monkeypatch.context() as patch:
        fill_disk_after(patch, 4)
        assert "No space left" in cli(*command, "--precision", "fp32", status=1).stderr
    before = finished("out")
    changes = {
        "precision": ["--precision", "int8"],
        "--top-k": ["--top-k", 9],
        "--limit": ["--limit", 9],
    }
    for name, change in changes.items():
        assert f"started with another {name}." in cli(*command, *change, status=1).stderr
    assert "another model" in cli(*command[:2], *command[4:], status=1).stderr
    assert "another --skip-bad" in cli(*(a for a in command if a != "--skip-bad"), status=1).stderr
    Path("in.jsonl").write_bytes(job[1].read_bytes().replace(b"the", b"The", 1))
    assert "another input" in cli(*command, status=1).stderr
    assert finished("out") == before == 4
    shutil.copy(job[1], "in.jsonl")
    assert "on cpu in fp32" in cli(*command).stderr
    assert "1,998 from an earlier run" in cli(*command).stderr
    assert len(read_jsonl(Path("out.rejects.jsonl"))) == 2
    cli(*command, "--limit", 9, "--restart")
    assert pq.read_table("out").num_rows == 9 and len(contents("out")) == 1


def test_half_a_shard_that_a_dead_worker_left_is_gone_at_the_end(cli, tiny_model, monkeypatch):
    write = shards.write_tables

    def after_a_death(path, tables):
        path.with_name(f".{path.name}.dead.partial").touch()
        write(path, tables)

    monkeypatch.setattr(shards, "write_tables", after_a_death)
    cli("embed", write_jsonl("in.jsonl", mention_rows(5)), "--model", tiny_model, "-o", "out/")
    assert [file.name for file in Path("out").iterdir()] == ["part-00000000.parquet"]


def test_a_bad_row_stops_a_job_and_skipping_goes_on_from_there(cli, job):
    assert "in.jsonl, row 501: end (999)" in cli(*job[:-1], "-o", "out/", status=1).stderr
    assert "Resuming" in cli(*job, "-o", "out/").stderr


def test_a_job_that_cannot_fit_says_so_early(cli, job, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: type("Usage", (), {"free": 100_000}))
    assert "MB more on the disk" in cli(*job, "-o", "out.jsonl", status=1).stderr
    assert finished(".out.jsonl.job") < 10


def test_nothing_of_the_users_is_replaced(cli):
    Path("data").mkdir()
    original = write_jsonl(Path("data/in.jsonl"), [{"name": "Paris"}]).read_bytes()
    Path("alias.jsonl").symlink_to("data/in.jsonl")
    write_jsonl("other.jsonl", [{"name": "Rome"}])
    for args in (
        ["embed", "data/in.jsonl", "-o", "alias.jsonl"],
        ["embed", "data", "-o", "data/"],
        ["embed", "data", "-o", "data/out/"],
        ["embed", "data", "--rejects", "alias.jsonl"],
        ["link", "other.jsonl", "--kb", "data/in.jsonl", "-o", "data/in.jsonl"],
    ):
        assert "is an input" in cli(*args, status=1).stderr
    assert (
        "a folder of their own"
        in cli("embed", "other.jsonl", "-o", "data/", "--restart", status=1).stderr
    )
    assert contents("data") == {"in.jsonl": original}


def test_a_workers_death_is_an_error_and_a_second_run_is_refused(cli, job):
    process = start(*job, "-o", "out/", "--device", "cpu,cpu")
    wait_for(process, "out", 1)
    process.send_signal(signal.SIGSTOP)
    assert "another process is writing" in cli(*job, "-o", "out/", status=1).stderr
    next(
        c for c in psutil.Process(process.pid).children() if "spawn_main" in str(c.cmdline())
    ).kill()
    process.send_signal(signal.SIGCONT)
    assert "a worker died" in process.communicate(timeout=60)[1] and process.returncode == 1


@pytest.fixture
def cluster(tmp_path_factory):
    """A Ray cluster on loopback. Without a cluster file in HOME, its head would probe the cloud."""
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    env = os.environ | {"HOME": str(home), "RAY_USAGE_STATS_ENABLED": "0"}
    env["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on Linux too, this binds to loopback only
    script = (
        "import ray, sys; c = ray.init('local', num_cpus=2, include_dashboard=False, "
        "object_store_memory=1 << 28); print(c['gcs_address'], flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], env=env, **pipes) as head:
        address = head.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        yield address, env, psutil.Process(head.pid)


def test_ray_finishes_though_a_worker_is_killed(cli, job, cluster):
    address, env, head = cluster
    cli(*job, "-o", "whole/")
    process = start(*job, "-o", "out/", "--ray", address, env=env)
    wait_for(process, "out", 3)
    next(p for p in head.children(recursive=True) if "_Actor" in str(p.cmdline())).kill()
    assert finished("out") < finished("whole")
    closing = process.communicate(timeout=180)[1]
    assert process.returncode == 0 and "2 Ray actors" in closing, closing
    assert "Deprecat" not in closing
    assert contents("out") == contents("whole")
    failing = start(*job[:-1], "-o", "bad/", "--ray", address, env=env)
    assert "end (999) is past" in failing.communicate(timeout=180)[1] and failing.returncode == 1


@pytest.mark.parametrize(
    ("nodes", "workers", "expected"),
    [
        ([{"GPU": 2, "CPU": 16}], 3, {"num_gpus": 0.5, "num_cpus": 4}),
        ([{"GPU": 1, "CPU": 2}, {"CPU": 64}], 3, {"num_gpus": 0.3333, "num_cpus": 0.6666}),
        ([{"GPU": 1, "CPU": 8}, {"GPU": 4, "CPU": 12}], 5, {"num_gpus": 1, "num_cpus": 3}),
    ],
)
def test_every_ray_actor_finds_a_place(nodes, workers, expected):
    assert on_ray.gpu_share(nodes, workers) == expected


def test_a_shard_that_kills_ray_actors_is_given_up(tmp_path, monkeypatch):
    folder = shards.ShardFolder(tmp_path)
    folder.work.mkdir()
    monkeypatch.setattr(on_ray._Actor, "run", lambda *_: sys.exit(1))
    actor = on_ray._Actor(SimpleNamespace(folder=folder), {})
    for _ in range(4):
        with pytest.raises(SystemExit):
            actor._run_counted(shards.Shard(7, 1, []))
    with pytest.raises(TypevecError, match="4 workers died on shard 7"):
        actor._run_counted(shards.Shard(7, 1, []))


def test_a_job_keeps_the_overlap_that_it_began_with(cli, tiny_model):
    rng = random.Random(0)
    rows = [{"text": sentence(rng, 200) + " end", "mention": "end"} for _ in range(6)]
    job = ["embed", write_jsonl("in.jsonl", rows), "--model", tiny_model, "--shard-size", 5, "-o"]
    cli(*job, "short/")
    cli(*job, "long/", "--overlap", "long")
    whole = contents("long")
    assert (TypeVectors.load("short").to_numpy() != TypeVectors.load("long").to_numpy()).any()
    sorted(Path("long").iterdir())[-1].unlink()
    assert "another --overlap" in cli(*job, "long/", "--overlap", "short", status=1).stderr
    cli(*job, "long/")
    assert contents("long") == whole
