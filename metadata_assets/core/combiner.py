"""Lets threads share a call that costs about as much for many items as for one."""

import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from metadata_assets.core.errors import Error

T = TypeVar("T")
R = TypeVar("R")


@dataclass
class _Group(Generic[T, R]):
    items: list[T] = field(default_factory=list)
    results: Sequence[R] | None = None


class Combiner(Generic[T, R]):
    """Makes one call at a time, for all the items that were added during the last one."""

    def __init__(self, call: Callable[[Sequence[T]], Sequence[R]]) -> None:
        """`call` gives one result for each item, and changes nothing if it raises."""
        self._call, self._next = call, _Group[T, R]()
        self._adding, self._calling = threading.Lock(), threading.Lock()

    def add(self, items: Sequence[T]) -> Callable[[], Sequence[R]]:
        """Gives a function that waits for these items' results."""
        with self._adding:
            group, start = self._next, len(self._next.items)
            group.items += items

        def results() -> Sequence[R]:
            with self._calling:
                if group is self._next:
                    with self._adding:
                        self._next = _Group()
                    is_shared = len(group.items) > len(items)
                    with suppress(Error) if is_shared else nullcontext():
                        group.results = self._call(group.items)
            if group.results is None:  # The call failed, maybe because of another thread's item.
                return self._call(items)
            return group.results[start : start + len(items)]

        return results
