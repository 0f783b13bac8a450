"""Work on several threads, of which NumPy and Arrow let most run at once."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from itertools import chain, islice
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def mapped(work: Callable[[T], R], values: Iterable[T], threads: int) -> Iterator[R]:
    """`map`, with so many values in hand. A single value is done on the caller's thread."""
    head = [*islice(rest := iter(values), 2 if threads > 1 else 0)]
    if len(head) < 2:
        yield from map(work, chain(head, rest))
        return
    pool = ThreadPoolExecutor(threads, "typevec-link")
    try:
        values = chain((head.pop(0) for _ in range(2)), rest)
        yield from in_order((pool.submit(work, value) for value in values), threads)
    finally:
        pool.shutdown(cancel_futures=True)


def in_order(started: Iterable[Future[R]], ahead: int) -> Iterator[R]:
    """Their results. No more is started while over `ahead` are waiting to be given out."""
    running: deque[Future[R]] = deque()
    for future in started:
        running.append(future)
        while len(running) > ahead or (running and running[0].done()):
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


class computed_once(cached_property[T]):
    """Python 3.11's `cached_property` holds one lock for all instances. This has none."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        return vars(instance).setdefault(self.attrname, self.func(instance))
