"""Faults on demand."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

from tests.services.gms.messages import Proposal, Rejected, Request

When = Callable[[Request], object]


class Cut(Exception):
    """The connection closes without an answer."""


def writes(request: Request) -> bool:
    return request.is_write


def everything(_: object) -> bool:
    return True


@dataclass(eq=False)
class Fault:
    """An active fault. It ends with `release()`, its `with` block, or after `times` hits."""

    stage: str  # "before", "after" or "ignore" a request; the others concern a proposal.
    matches: Callable[[Any], object]
    effect: Callable[[Any], object]
    times: int | None = None
    hits: int = 0
    released: threading.Event = field(default_factory=threading.Event)
    _changed: threading.Condition = field(default_factory=threading.Condition)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        self.released.set()

    def wait(self, hits: int = 1, timeout: float = 60) -> None:
        """Block until the fault has been hit so many times."""
        with self._changed:
            if not self._changed.wait_for(lambda: self.hits >= hits, timeout):
                raise TimeoutError(f"the fault was hit {self.hits} times, not {hits}")

    def strike(self, subject: Any) -> bool:
        with self._changed:
            if self.released.is_set() or self.hits == self.times or not self.matches(subject):
                return False
            self.hits += 1
            self._changed.notify_all()
        self.effect(subject)
        return True


class Faults:
    """Request faults hit writes unless `when` says otherwise. `times=None` means until released.

    With `after_commit`, the server does the work first, and only the answer suffers.
    """

    def __init__(self) -> None:
        self._faults: list[Fault] = []
        self.clear()

    def clear(self) -> None:
        """Make the server healthy."""
        for fault in self._faults:
            fault.release()
        self._faults = []
        self.unknown_aspects: set[str] = set()
        self.max_body_bytes: int | None = None
        self.no_batch_action = False

    def refuse(
        self,
        matches: Callable[[Proposal], object],
        status: int = 422,
        message: str = "Failed to validate record",
        *,
        times: int | None = None,
    ) -> Fault:
        """Reject every request that holds a matching proposal."""
        return self._add("refuse", matches, _raises(Rejected, status, message), times)

    def invalidate(
        self, matches: Callable[[Proposal], object], message: str = "Failed to validate record"
    ) -> Fault:
        """Treat matching proposals as if they did not fit the model, however they arrive."""
        return self._add("invalidate", matches, _raises(Rejected, 422, message), None)

    def discard(self, matches: Callable[[Proposal], object], *, times: int | None = None) -> Fault:
        """Answer 200 for matching proposals, and store nothing."""
        return self._add("discard", matches, lambda _: None, times)

    def read_only(self, *, times: int | None = None, when: When = writes) -> Fault:
        """Answer writes and deletions as usual, and change nothing."""
        return self._add("ignore", when, lambda _: None, times)

    def fail(
        self,
        status: int = 503,
        *,
        times: int | None = 1,
        when: When = writes,
        retry_after: object = None,
        message: str = "The server failed",
        after_commit: bool = False,
    ) -> Fault:
        headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
        effect = _raises(Rejected, status, message, headers)
        return self._add(_stage(after_commit), when, effect, times)

    def cut(
        self, *, times: int | None = 1, when: When = writes, after_commit: bool = False
    ) -> Fault:
        """Close the connection without an answer."""
        return self._add(_stage(after_commit), when, _raises(Cut), times)

    def delay(
        self,
        seconds: float | Callable[[Request], float] | None,
        *,
        times: int | None = None,
        when: When = writes,
        after_commit: bool = False,
    ) -> Fault:
        def sleep(request: Request) -> None:
            fault.released.wait(seconds(request) if callable(seconds) else seconds)

        fault = Fault(_stage(after_commit), when, sleep, times)
        self._faults.append(fault)
        return fault

    def hold(
        self, *, times: int | None = None, when: When = writes, after_commit: bool = False
    ) -> Fault:
        """Keep requests waiting until the fault is released."""
        return self.delay(None, times=times, when=when, after_commit=after_commit)

    def strike(self, stage: str, subject: Request | Proposal) -> bool:
        """Apply the faults of one stage, in the order they were added. True if any hit."""
        hit = False
        for fault in self._faults:
            hit |= fault.stage == stage and fault.strike(subject)
        return hit

    def _add(self, *fields: Any) -> Fault:
        fault = Fault(*fields)
        self._faults.append(fault)
        return fault


def _stage(after_commit: bool) -> str:
    return "after" if after_commit else "before"


def _raises(error: type[Exception], *args: object) -> Callable[[object], None]:
    def effect(_: object) -> None:
        raise error(*args)

    return effect
