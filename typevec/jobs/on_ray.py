"""Shards on a Ray cluster, whose nodes all see the input, the output, the model and the index."""

import logging
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from typevec.errors import TypevecError
from typevec.jobs.executors import OnRows, Resident
from typevec.jobs.shards import Plan, Shard, Shards
from typevec.jobs.task import Task
from typevec.support.extras import need

_CPU_THREADS = 4  # of each actor; past that, more processes do better
_MOST_TRIES = 4


class RayRunner:
    """One task reads and cuts the input. A pool of actors, which hold the sessions, does the rest."""

    def __init__(self, address: str, workers: int | None = None) -> None:
        if address == "local":  # a new head node would look up the cloud's metadata service
            raise TypevecError("--ray joins a running cluster; on one machine, use --workers")
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        self._ray = ray = need("ray", "ray", "--ray")
        need("ray.data", "ray", "--ray")
        if not ray.is_initialized():
            try:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            except (OSError, ValueError) as error:
                raise TypevecError(f"no Ray cluster answers at {address}: {error}") from error
        self._workers = workers or 0
        self._placement: dict[str, Any] = {}
        self._resources: dict[str, Any] = {}

    def describe(self, task: Task) -> tuple[dict[str, Any], str]:
        cluster = self._ray.cluster_resources()
        gpus, cores = int(cluster.get("GPU", 0)), max(1, int(cluster.get("CPU", 0)))
        device, precision = task.models.device, task.models.precision
        if device not in ("auto", "cpu", "cuda", "tensorrt"):
            raise TypevecError(
                "Ray hands out the GPUs: with --ray, --device is one kind, with no number"
            )
        if device not in ("auto", "cpu") and not gpus:
            raise TypevecError(f"{device} cannot be used: the Ray cluster has no GPU")
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        if gpus and device != "cpu" and precision != "int8":
            self._workers = self._workers or gpus
            self._resources = gpu_share(nodes, self._workers)
            threads = task.models.threads or max(1, int(self._resources["num_cpus"]))
            self._placement = {"device": "cuda" if device == "auto" else device, "threads": threads}
        else:
            smallest = min(int(node.get("CPU", 0)) or cores for node in nodes)
            share = (
                max(1, cores // self._workers)
                if self._workers
                else min(_CPU_THREADS, smallest // 2)
            )
            threads = task.models.threads or max(1, min(share, smallest))
            places = sum(int(node.get("CPU", 0)) // threads for node in nodes)
            if not places:
                raise TypevecError(f"no node of the Ray cluster has {threads} cores")
            self._workers = min(self._workers or cores, places)
            self._resources = {"num_cpus": threads}
            self._placement = {"device": "cpu", "threads": threads}
        # Its process ends with the call, and so frees what it took of a GPU.
        probe = self._ray.remote(max_calls=1)(_settings).options(**self._resources)
        settings = self._ray.get(probe.remote(task.on(**self._placement)))
        if isinstance(settings, TypevecError):
            raise settings
        return settings, f"{self._placement['device']} ({self._workers} Ray actors)"

    def run(self, plan: Plan, shards: Shards, on_rows: OnRows) -> Iterator[Shard]:
        ray = self._ray
        for stale in plan.folder.work.glob("started-*"):
            stale.unlink()
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        context.target_max_block_size = 1  # each shard is a block, sent as soon as it is cut
        # With a bounded store, the reader runs only a little ahead of the actors.
        limits = context.execution_options.resource_limits
        context.execution_options.resource_limits = limits.copy(
            object_store_memory=self._workers << 28
        )
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        done = (
            ray.data.from_items([0])
            .flat_map(_read, fn_args=(shards,), num_cpus=0, memory=1 << 27)
            .map(
                _Actor,
                fn_constructor_args=(plan, self._placement),
                compute=ray.data.ActorPoolStrategy(
                    size=self._workers, max_tasks_in_flight_per_actor=2
                ),
                **self._resources,
            )
        )
        try:
            for batch in done.iter_batches(batch_size=None, prefetch_batches=0):
                for result in map(ray.cloudpickle.loads, batch["shard"]):
                    if isinstance(result, Exception):
                        raise result
                    yield result
        except ray.exceptions.RayError as error:
            raise TypevecError(
                f"Ray gave up ({error}); the same command resumes the job"
            ) from error


def gpu_share(nodes: Sequence[Mapping[str, float]], workers: int) -> dict[str, float]:
    """What each of so many actors asks for, so that all find a place. None may span two GPUs."""
    with_gpus = [node for node in nodes if node.get("GPU")]
    sharing = math.ceil(workers / sum(node["GPU"] for node in with_gpus))
    cores = min(node.get("CPU", 0) / (node["GPU"] * sharing) for node in with_gpus)
    # Ray counts in ten-thousandths, and takes only whole numbers above 1.
    return {
        "num_gpus": math.floor(1e4 / sharing) / 1e4,
        "num_cpus": int(cores) or math.floor(1e4 * cores) / 1e4,
    }


def _settings(task: Task) -> dict[str, Any] | TypevecError:
    try:
        return task.open().settings()
    except TypevecError as error:
        return error


def _packed(value: Shard | Exception) -> dict[str, bytes]:
    """Our own errors travel as values, so that they reach the user as they were raised."""
    from ray import cloudpickle

    return {"shard": cloudpickle.dumps(value)}


def _read(_: dict[str, Any], shards: Shards) -> Iterator[dict[str, bytes]]:
    try:
        yield from map(_packed, shards)
    except TypevecError as error:
        yield _packed(error)


class _Actor(Resident):
    def __call__(self, row: dict[str, bytes]) -> dict[str, bytes]:
        from ray import cloudpickle

        shard = cloudpickle.loads(row["shard"])
        try:
            if isinstance(shard, Exception):
                return row
            if shard.records is not None:
                self._run_counted(shard)
        except (TypevecError, OSError) as error:
            return _packed(error)
        return _packed(replace(shard, records=None))

    def _run_counted(self, shard: Shard) -> None:
        """Ray tries a shard again without end, even one that kills every actor it meets."""
        starts = self._plan.folder.work / f"started-{shard.number:08d}"
        with starts.open("ab") as file:
            if file.tell() >= _MOST_TRIES:
                raise TypevecError(
                    f"{_MOST_TRIES} workers died on shard {shard.number}, perhaps for lack of "
                    "memory; the same command resumes the job"
                )
            file.write(b".")
        self.run(shard)
        starts.unlink(missing_ok=True)
