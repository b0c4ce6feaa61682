"""Cuts a stream of items into lists, by their number or their size."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def chunks(items: Iterable[T], size: int = 1000) -> Iterator[list[T]]:
    """Yields lists of up to `size` items, like `itertools.batched`, which Python 3.11 lacks."""
    remaining = iter(items)
    while chunk := list(islice(remaining, size)):
        yield chunk


def by_size(
    items: Iterable[T], size_of: Callable[[T], int], max_bytes: int, max_items: int = 1000
) -> Iterator[list[T]]:
    """Yields lists within both limits. An item larger than `max_bytes` comes alone."""
    chunk, total = list[T](), 0
    for item in items:
        size = size_of(item)
        if chunk and (total + size > max_bytes or len(chunk) >= max_items):
            yield chunk
            chunk, total = [], 0
        chunk.append(item)
        total += size
    if chunk:
        yield chunk
