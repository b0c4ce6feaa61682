"""Writes one lane's batch, and tells a bad record from a bad server.

A refused batch is split until the culprit stands alone. A 403 or a 500 may also be the server's
own fault, and the records that are waiting anyway decide. Nothing else is ever sent to find out.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import count

from metadata_assets.core.errors import TransientError
from metadata_assets.core.model.proposal import Proposal, Refusal
from metadata_assets.engine.delivery.ledger import Ledger
from metadata_assets.engine.delivery.writes import Mode, Written
from metadata_assets.sinks.base import BatchRefused, Limits, RefusalCause, one_version_each

FIRST_PAUSE_SECONDS = 0.5
# How many refusals, with no record accepted in between, show that the server is at fault.
_ENOUGH_TO_STOP_AT_ONCE = 1000
_ENOUGH_AT_THE_END = 50
_ENOUGH_IF_NONE_WAS_ACCEPTED = 4

Write = Callable[[Sequence[Proposal], Mode], Written]
"""Writes records once, and may raise BatchRefused."""


class Sender:
    """Sends batches and settles each record with the ledger. All lanes share one."""

    def __init__(
        self, write: Write, ledger: Ledger, limits: Limits, stopping: threading.Event
    ) -> None:
        self._write, self._ledger, self._limits, self._stopping = write, ledger, limits, stopping
        self._lock = threading.Lock()
        self._accepted = 0
        self._accepted_types: set[str] = set()
        self._unclear = self._forbidden = 0
        """How many records were refused with these causes since the last accepted request."""
        self._last_reason = ""

    @property
    def in_doubt(self) -> bool:
        """The latest dead letters may be the server's fault, so no position may pass them."""
        return bool(self._unclear or (self._forbidden and not self._accepted))

    def resolve_ambiguous_refusals(self) -> None:
        """Raises if the server is at fault. It is called when no more records are waiting."""
        if self.in_doubt:
            if self._accepted:
                servers_fault = self._unclear >= _ENOUGH_AT_THE_END
            else:
                servers_fault = self._unclear + self._forbidden >= _ENOUGH_IF_NONE_WAS_ACCEPTED
            if servers_fault:
                raise self._outage()
            self._unclear = self._forbidden = 0

    def send(self, records: Sequence[Proposal], mode: Mode) -> None:
        merges = mode.sync or self._limits.may_sync
        for request in one_version_each(records) if merges else [records]:
            self._deliver(request, mode)

    def _deliver(self, records: Sequence[Proposal], mode: Mode) -> None:
        records = self._ledger.hold_back(records, mode.resend)
        if not records or not (refusal := self._attempt(records, mode)):
            return
        if len(requests := list(one_version_each(records))) > 1:
            for request in requests:  # A key's later change must see how its earlier one ended.
                self._deliver(request, mode)
        elif refusal.cause == "unclear" and not mode.resend:
            self._after_unclear_refusal(records, refusal, mode)
        else:
            self._isolate(records, refusal, mode)

    def _attempt(self, records: Sequence[Proposal], mode: Mode) -> BatchRefused | None:
        if self._stopping.is_set():
            raise TransientError("The step was stopped.")
        try:
            written = self._write(records, mode)
        except BatchRefused as refusal:
            # Its traceback would keep the request's body until the next garbage collection.
            return refusal.with_traceback(None)
        if len(written.refused) < len(records):  # The target took a record, so it works.
            with self._lock:
                self._accepted += 1
                self._accepted_types.add(records[0].entity_type)
                self._unclear = self._forbidden = 0
                if mode.resend:
                    mode.resend.unclear_refusals = 0
        self._ledger.settle(records, written, mode.resend)
        return None

    def _after_unclear_refusal(
        self, records: Sequence[Proposal], refusal: BatchRefused, mode: Mode
    ) -> None:
        """Waits until the server has taken any other record, and then splits the batch."""
        accepted = self._accepted
        for retry in count():
            records = self._try_a_few(records, mode)
            server_works = self._accepted > accepted
            if not server_works:
                if retry >= self._limits.retries or self.in_doubt:
                    return self._refuse_all(records, refusal, mode)
                self._stopping.wait(FIRST_PAUSE_SECONDS * 2**retry)
            if not (again := self._attempt(records, mode)):
                break
            if server_works or again.cause != "unclear":
                return self._isolate(records, again, mode)
        return None

    def _try_a_few(self, records: Sequence[Proposal], mode: Mode) -> Sequence[Proposal]:
        """Sends up to three records alone, until one is accepted. Returns the others."""
        # Only an entity's first record may go ahead of the rest.
        firsts = sorted(
            {record.urn: n for n, record in reversed(list(enumerate(records)))}.values()
        )
        for place in dict.fromkeys((firsts[-1], firsts[len(firsts) // 2], firsts[0])):
            if len(records) > 1 and not self._attempt([records[place]], mode):
                return [*records[:place], *records[place + 1 :]]
        return records

    def _isolate(self, records: Sequence[Proposal], refusal: BatchRefused, mode: Mode) -> None:
        for part in self._parts_to_try(records, refusal, mode):
            if part and (again := self._attempt(part, mode)):
                self._isolate(part, again, mode)

    def _parts_to_try(
        self, records: Sequence[Proposal], refusal: BatchRefused, mode: Mode
    ) -> Sequence[Sequence[Proposal]]:
        """Refuses the records that are known to be at fault, and splits the others."""
        reasons = refusal.culprits
        if named := [Refusal(it, reasons[it.urn]) for it in records if it.urn in reasons]:
            self._refuse(named, refusal.cause, mode)
            return [[record for record in records if record.urn not in reasons]]
        if len(records) == 1:
            self._refuse_all(records, refusal, mode)
            return []
        if refusal.cause == "rights":  # These mostly go by entity type.
            by_type = defaultdict(list)
            for record in records:
                by_type[record.entity_type].append(record)
            if len(by_type) > 1:
                return list(by_type.values())
            if records[0].entity_type not in self._accepted_types:
                if len(others := self._try_a_few(records, mode)) < len(records):
                    return [others]
                self._refuse_all(records, refusal, mode)
                return []
        half = len(records) // 2
        return [records[:half], records[half:]]

    def _refuse_all(self, records: Sequence[Proposal], refusal: BatchRefused, mode: Mode) -> None:
        self._refuse([Refusal(record, str(refusal)) for record in records], refusal.cause, mode)

    def _refuse(self, refusals: Sequence[Refusal], cause: RefusalCause, mode: Mode) -> None:
        # Counted first, so that whoever sees these letters also sees the doubt.
        with self._lock:
            if mode.resend:
                mode.resend.unclear_refusals += len(refusals) * (cause == "unclear")
            else:
                self._unclear += len(refusals) * (cause == "unclear")
                self._forbidden += len(refusals) * (cause == "rights")
            if cause != "record":
                self._last_reason = refusals[0].reason
        self._ledger.settle([it.record for it in refusals], Written(refusals), mode.resend)
        if (
            mode.resend.unclear_refusals if mode.resend else self._unclear
        ) >= _ENOUGH_TO_STOP_AT_ONCE:
            raise self._outage()

    def _outage(self) -> TransientError:
        return TransientError(
            "The target refuses every write, so the records are not at fault. "
            f"It answered {self._last_reason}\n"
            "Check the server and the token's rights. The next run goes on from the checkpoint."
        )
