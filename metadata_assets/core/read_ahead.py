"""Starts slow reads on a pool of threads before their results are needed."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def read_ahead(
    pool: Executor, read: Callable[[T], R], items: Iterable[T], is_full: Callable[[list[T]], bool]
) -> Iterator[tuple[T, Future[R]]]:
    """Yields each item with its read, in order. Reads are started until those waiting `is_full`."""
    waiting = deque[tuple[T, Future[R]]]()
    for item in items:
        waiting.append((item, pool.submit(read, item)))
        while waiting and is_full([item for item, _ in waiting]):
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()
