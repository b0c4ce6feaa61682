"""Writes one lane's batch, and tells a bad record from a bad server.

A refused batch is split until the culprit stands alone. A 403 or a 500 may also be the server's
own fault, and the records that are waiting anyway decide. Nothing else is ever sent to find out.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count

from metadata_assets.core.errors import TransientError
from metadata_assets.core.model.proposal import Proposal, Refusal
from metadata_assets.engine.delivery.ledger import Ledger
from metadata_assets.sinks.base import BatchRefused, Limits, RefusalCause, one_version_each

FIRST_PAUSE_SECONDS = 0.5
# How many refusals, with no record accepted in between, show that the server is at fault.
_ENOUGH_TO_STOP_AT_ONCE = 1000
_ENOUGH_AT_THE_END = 50
_ENOUGH_IF_NONE_WAS_ACCEPTED = 4

Write = Callable[[Sequence[Proposal], bool], None]
"""Writes records, synchronously or not, and settles them with the ledger. Raises BatchRefused."""


class Sender:
    """Shared by all lanes."""

    def __init__(
        self, write: Write, ledger: Ledger, limits: Limits, stopping: threading.Event
    ) -> None:
        self._write, self._ledger, self._limits, self._stopping = write, ledger, limits, stopping
        self._lock = threading.Lock()
        self._accepted = 0
        self._accepted_types: set[str] = set()
        self._unclear = self._forbidden = 0
        """Records refused with these causes since the last accepted request."""
        self._last_reason = ""
        self._resending = False

    @contextmanager
    def resending(self) -> Iterator[None]:
        """For records that have failed before, so that another refusal is no sign of an outage."""
        self._resending = True
        try:
            yield
        finally:
            self._resending, self._unclear, self._forbidden = False, 0, 0

    @property
    def in_doubt(self) -> bool:
        """The latest dead letters may be the server's fault, so no position may pass them."""
        suspicious = self._unclear or (self._forbidden and not self._accepted)
        return bool(suspicious) and not self._resending

    def resolve_ambiguous_refusals(self) -> None:
        """Call it when no more records are waiting. Raises if the server is at fault."""
        if self.in_doubt:
            if self._accepted:
                servers_fault = self._unclear >= _ENOUGH_AT_THE_END
            else:
                servers_fault = self._unclear + self._forbidden >= _ENOUGH_IF_NONE_WAS_ACCEPTED
            if servers_fault:
                raise self._outage()
            self._unclear = self._forbidden = 0

    def send(self, records: Sequence[Proposal], sync: bool) -> None:
        merges = sync or self._limits.may_sync
        for request in one_version_each(records) if merges else [records]:
            self._deliver(request, sync)

    def _deliver(self, records: Sequence[Proposal], sync: bool) -> None:
        records = self._ledger.hold_back(records)
        if not records or not (refusal := self._attempt(records, sync)):
            return
        if len(requests := list(one_version_each(records))) > 1:
            for request in requests:  # A key's later change must see how its earlier one ended.
                self._deliver(request, sync)
        elif refusal.cause == "unclear" and not self._resending:
            self._after_unclear_refusal(records, refusal, sync)
        else:
            self._isolate(records, refusal, sync)

    def _attempt(self, records: Sequence[Proposal], sync: bool) -> BatchRefused | None:
        if self._stopping.is_set():
            raise TransientError("The step was stopped.")
        try:
            self._write(records, sync)
        except BatchRefused as refusal:
            # Its traceback would keep the request's body until the next garbage collection.
            return refusal.with_traceback(None)
        return None

    def note_accepted(self, record: Proposal) -> None:
        """The target took a request with this record, so it works."""
        with self._lock:
            self._accepted += 1
            self._accepted_types.add(record.entity_type)
            self._unclear = self._forbidden = 0

    def _after_unclear_refusal(
        self, records: Sequence[Proposal], refusal: BatchRefused, sync: bool
    ) -> None:
        """Split the batch once the server has taken any other record, and wait for that."""
        accepted = self._accepted
        for retry in count():
            records = self._try_a_few(records, sync)
            server_works = self._accepted > accepted
            if not server_works:
                if retry >= self._limits.retries or self.in_doubt:
                    return self._refuse_all(records, refusal)
                self._stopping.wait(FIRST_PAUSE_SECONDS * 2**retry)
            if not (again := self._attempt(records, sync)):
                break
            if server_works or again.cause != "unclear":
                return self._isolate(records, again, sync)
        return None

    def _try_a_few(self, records: Sequence[Proposal], sync: bool) -> Sequence[Proposal]:
        """Send up to three alone, until one is accepted. Returns the others."""
        # Only an entity's first record may go ahead of the rest.
        firsts = sorted(
            {record.urn: n for n, record in reversed(list(enumerate(records)))}.values()
        )
        for place in dict.fromkeys((firsts[-1], firsts[len(firsts) // 2], firsts[0])):
            if len(records) > 1 and not self._attempt([records[place]], sync):
                return [*records[:place], *records[place + 1 :]]
        return records

    def _isolate(self, records: Sequence[Proposal], refusal: BatchRefused, sync: bool) -> None:
        for part in self._parts_to_try(records, refusal, sync):
            if part and (again := self._attempt(part, sync)):
                self._isolate(part, again, sync)

    def _parts_to_try(
        self, records: Sequence[Proposal], refusal: BatchRefused, sync: bool
    ) -> Sequence[Sequence[Proposal]]:
        """Refuses the records that are known to be at fault, and splits the others."""
        reasons = refusal.culprits
        if named := [Refusal(it, reasons[it.urn]) for it in records if it.urn in reasons]:
            self._refuse(named, refusal.cause)
            return [[record for record in records if record.urn not in reasons]]
        if len(records) == 1:
            self._refuse_all(records, refusal)
            return []
        if refusal.cause == "rights":  # These mostly go by entity type.
            by_type = defaultdict(list)
            for record in records:
                by_type[record.entity_type].append(record)
            if len(by_type) > 1:
                return list(by_type.values())
            if records[0].entity_type not in self._accepted_types:
                if len(others := self._try_a_few(records, sync)) < len(records):
                    return [others]
                self._refuse_all(records, refusal)
                return []
        half = len(records) // 2
        return [records[:half], records[half:]]

    def _refuse_all(self, records: Sequence[Proposal], refusal: BatchRefused) -> None:
        self._refuse([Refusal(record, str(refusal)) for record in records], refusal.cause)

    def _refuse(self, refusals: Sequence[Refusal], cause: RefusalCause) -> None:
        # Counted first, so that whoever sees these letters also sees the doubt.
        with self._lock:
            self._unclear += len(refusals) * (cause == "unclear")
            self._forbidden += len(refusals) * (cause == "rights")
            if cause != "record":
                self._last_reason = refusals[0].reason
        self._ledger.settle([refusal.record for refusal in refusals], refusals)
        if self._unclear >= _ENOUGH_TO_STOP_AT_ONCE:
            raise self._outage()

    def _outage(self) -> TransientError:
        return TransientError(
            "The target refuses every write, so the records are not at fault. "
            f"It answered {self._last_reason}\n"
            "Check the server and the token's rights. The next run goes on from the checkpoint."
        )
