"""Starts slow reads on other threads before their results are needed."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from queue import SimpleQueue
from threading import Thread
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


def one_ahead(items: Iterator[T]) -> Iterator[T]:
    """Yields the items, each made while the one before it is used. None of them may be None."""
    asked, made = SimpleQueue[bool](), SimpleQueue[T | BaseException | None]()

    def make() -> None:
        while asked.get():
            try:
                made.put(next(items, None))
            except BaseException as error:
                made.put(error)

    # A pool's thread would keep the process from ending while a query hangs.
    Thread(target=make, daemon=True).start()
    try:
        asked.put(True)
        while (item := made.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            asked.put(True)
            yield item
    finally:
        asked.put(False)
