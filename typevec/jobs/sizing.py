"""How many processes a job needs to use the whole machine, judged by how it runs in one."""

import math
import time
from dataclasses import dataclass

from typevec.runtime import devices
from typevec.runtime.devices import Device
from typevec.support.processes import free_memory, own_memory, usable_cores

_BUSY = 0.75  # the share of the cores from which one process is enough
_WATCHED, _WORTH = 0.5, 3  # seconds: of a measurement, and that more processes must save
_GROWTH = 1.5  # of a process's memory, as shards get larger
_GPU_BYTES = 4 << 30  # that one process may take


@dataclass(frozen=True)
class Pace:
    """`busy` is how many cores one process keeps at work, and `left` its seconds to go."""

    busy: float
    left: float


@dataclass(frozen=True)
class Room:
    """`memory` is how many processes the memory holds, and `gpus` the same of each GPU's."""

    cores: int
    memory: int
    gpus: dict[str, int]

    @classmethod
    def here(cls, device: Device, any_gpu: bool) -> "Room":
        gpus = [] if device.gpu is None else devices.alike(device) if any_gpu else [device]
        held = {str(own): devices.free_memory(own) // _GPU_BYTES for own in gpus}
        return cls(usable_cores(), int(free_memory() / (_GROWTH * own_memory())), held)


def places(pace: Pace, room: Room) -> list[str]:
    """A device for each process, or none if one process will do."""
    gpus = [name for name, held in room.gpus.items() if held]
    wanted = 1 if pace.busy >= _BUSY * room.cores else math.ceil(room.cores / max(1, pace.busy))
    count = min(max(wanted, len(gpus)), room.memory)
    turns = [name for turn in range(count) for name in gpus if turn < room.gpus[name]]
    found = turns[:count] if room.gpus else ["cpu"] * count
    gain = max(len(gpus), min(len(found), room.cores / max(1, pace.busy)), 1)
    return found if len(found) > 1 and pace.left * (1 - 1 / gain) > _WORTH else []


class Watch:
    """Times a job from its first finished shard, before which models are still loading."""

    def __init__(self) -> None:
        self._done = 0.0
        self._first: tuple[float, float, float] | None = None

    def finished(self, share: float, was_run: bool) -> Pace | None:
        """Take a shard's share of the input, which is 0 if the input's size is not known."""
        self._done += share
        now = time.monotonic(), time.process_time(), self._done
        if not (was_run and self._first):
            self._first = now if was_run else None
            return None
        seconds, worked, done = (new - old for new, old in zip(now, self._first, strict=True))
        if seconds < _WATCHED:
            return None
        return Pace(worked / seconds, seconds * (1 - self._done) / done if done else seconds)
