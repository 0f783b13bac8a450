"""Shards on a Ray cluster, whose nodes all see the input, the output, the model and the index."""

import logging
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from typevec.errors import TypevecError
from typevec.jobs.executors import OnRows, Resident
from typevec.jobs.shards import Plan, Shard, Shards
from typevec.jobs.task import Task
from typevec.support.extras import need

_CPU_THREADS = 4  # of each actor; past that, more processes do better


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
        if gpus and device != "cpu" and precision != "int8":
            self._workers = self._workers or gpus
            self._resources = {"num_gpus": min(1, gpus / self._workers), "num_cpus": 0}
            self._placement = {"device": "cuda" if device == "auto" else device, "threads": None}
        else:
            smallest = min(int(n["Resources"].get("CPU", 0)) or cores for n in self._ray.nodes())
            share = (
                max(1, cores // self._workers)
                if self._workers
                else min(_CPU_THREADS, smallest // 2)
            )
            threads = task.models.threads or max(1, min(share, smallest))
            self._workers = min(self._workers or cores, max(1, cores // threads))
            self._resources = {"num_cpus": threads}
            self._placement = {"device": "cpu", "threads": threads}
        probe = self._ray.remote(_settings).options(**self._resources)
        settings = self._ray.get(probe.remote(task.on(**self._placement)))
        if isinstance(settings, TypevecError):
            raise settings
        return settings, f"{self._placement['device']} ({self._workers} Ray actors)"

    def run(self, plan: Plan, shards: Shards, on_rows: OnRows) -> Iterator[Shard]:
        ray = self._ray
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
                max_restarts=3,
                max_task_retries=3,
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
                self.run(shard)
        except (TypevecError, OSError) as error:
            return _packed(error)
        return _packed(replace(shard, records=None))
