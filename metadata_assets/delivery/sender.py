"""Writes one lane's batch, and tells a bad record from a bad server.

A refused batch is split until the culprit stands alone. Where the refusal may be the server's own
fault, a witness decides: a record that the server has just accepted is sent again.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from metadata_assets.common.errors import TransientError
from metadata_assets.delivery.lanes import lane_of
from metadata_assets.model.proposal import Key, Proposal, Refusal
from metadata_assets.sinks.base import BatchRefused, Writer, one_version_each

FIRST_PAUSE_SECONDS = 0.5
_MAX_UNDECIDED = 3


class Sender:
    def __init__(
        self,
        writer: Writer,
        settle: Callable[[Sequence[Proposal], Sequence[Refusal]], None],
        stopping: threading.Event,
    ) -> None:
        self._writer, self._settle, self._stopping = writer, settle, stopping
        self._retries = writer.limits.retries
        # A witness must be its key's newest value, so it is resent only while its lane is still.
        self._locks = [threading.Lock() for _ in range(writer.limits.lanes)]
        self._witnesses: dict[int, tuple[Proposal, bool]] = {}
        self._undecided: list[tuple[Refusal, bool]] = []
        self._judging = threading.Lock()
        self._lenient = False

    @contextmanager
    def lenient(self) -> Iterator[None]:
        """Blame the record where no witness can say: it is a dead letter already."""
        self._lenient = True
        try:
            yield
        finally:
            self._lenient = False

    @property
    def witness(self) -> Key | None:
        return next((r.origin or r.key for r, _ in self._witnesses.copy().values()), None)

    @property
    def in_doubt(self) -> bool:
        """Records were refused and none accepted, so nothing may be saved yet."""
        return bool(self._undecided)

    @property
    def _undecided_sync(self) -> bool:
        return any(sync for _, sync in self._undecided)

    def raise_doubt(self) -> None:
        if self._undecided and self._witness_passes(self._undecided_sync):
            self._convict()
        if suspects := self._undecided:
            raise _outage(suspects[0][0].reason)

    def trust(self, record: Proposal, *, sync: bool) -> None:
        """Take the current value of a key that an earlier run delivered as the first witness."""
        if _can_repeat(record):
            self._witnesses[self._lane(record)] = record, sync

    def send(self, records: list[Proposal], sync: bool) -> None:
        merges = sync or self._writer.limits.may_sync
        for request in one_version_each(records) if merges else [records]:
            self._deliver(request, sync, self._retries)

    def _deliver(self, records: Sequence[Proposal], sync: bool, patience: int) -> None:
        """`patience` is how many pauses to spend waiting for a first witness."""
        refusal, pauses, cleared = self._write(records, sync), 0, 0
        while refusal and refusal.doubtful:
            healthy = self._witness_passes(sync)
            cleared += bool(healthy)
            # A lone record gets a second chance, in case the server recovered in between.
            if healthy and (len(records) > 1 or cleared > 1):
                break
            if healthy is None and (self._lenient or pauses >= patience):
                if len(records) == 1 and not self._lenient:
                    return self._suspect(Refusal(records[0], str(refusal)), sync)
                break
            if not healthy:
                if pauses >= self._retries or self._stopping.wait(FIRST_PAUSE_SECONDS * 2**pauses):
                    raise _outage(str(refusal))
                pauses += 1
            refusal = self._write(records, sync)
        if refusal and len(records) == 1:
            self._settle(records, [Refusal(records[0], str(refusal))])
        elif refusal:
            half = len(records) // 2
            self._deliver(records[:half], sync, 0)
            self._deliver(records[half:], sync, 0)
        return None

    def _write(self, records: Sequence[Proposal], sync: bool) -> BatchRefused | None:
        if self._stopping.is_set():
            raise TransientError("The step was stopped.")
        lane = self._lane(records[0])
        with self._locks[lane]:
            # Even a refused request may have been stored, and the witness would then undo it.
            if (held := self._witnesses.get(lane)) and any(_undoes(held[0], r) for r in records):
                del self._witnesses[lane]
            try:
                refused = self._writer.write(records, sync=sync)
            except BatchRefused as refusal:
                return refusal
            if not refused and _can_repeat(records[-1]):
                self._witnesses[lane] = records[-1], sync
        if len(refused) < len(records) and (sync or not self._undecided_sync):
            self._convict()
        elif self._undecided_sync and self._witnesses:
            self.raise_doubt()
        self._settle(records, refused)
        return None

    def _witness_passes(self, sync: bool) -> bool | None:
        """None if there is no witness. A queue that works says nothing of synchronous writes."""
        for lane in self._witnesses.copy():
            with self._locks[lane]:
                if held := self._witnesses.get(lane):
                    try:
                        self._writer.write([held[0]], sync=sync or held[1])
                    except BatchRefused as refusal:
                        return not refusal.doubtful
                    return True
        return None

    def _suspect(self, refusal: Refusal, sync: bool) -> None:
        """With no witness, go on to the next records: the first that passes decides."""
        with self._judging:
            self._undecided.append((refusal, sync))
        if len(self._undecided) > _MAX_UNDECIDED:
            self.raise_doubt()

    def _convict(self) -> None:
        with self._judging:
            if suspects := [refusal for refusal, _ in self._undecided]:
                self._settle([suspect.record for suspect in suspects], suspects)
                self._undecided = []

    def _lane(self, record: Proposal) -> int:
        return lane_of(record.urn, len(self._locks))


def _can_repeat(record: Proposal) -> bool:
    return record.change_type == "UPSERT" and not record.headers


def _undoes(witness: Proposal, later: Proposal) -> bool:
    return later.urn == witness.urn and (
        later.aspect == witness.aspect or later.change_type == "DELETE"
    )


def _outage(reason: str) -> TransientError:
    return TransientError(
        f"The target refuses every write, so the records are not at fault. It answered {reason}\n"
        "Check the server and the token's rights. The next run goes on from the checkpoint."
    )
