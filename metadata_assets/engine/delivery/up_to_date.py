"""Spares a server the records of a scan that it holds already."""

import threading
from collections.abc import Collection, Iterable, Sequence

from metadata_assets.core.model.facts import LINEAGE_ASPECTS
from metadata_assets.core.model.proposal import PROBE, Key, Proposal
from metadata_assets.engine.delivery.confirm import Confirmer
from metadata_assets.sinks.target import Target

_REMEMBERED_ENTITIES = 250_000


def shows_latest_values(place: Target, confirmer: Confirmer) -> bool:
    """A database may be a replica that lags, and a queue may hold an earlier run's value."""
    if place.table or not confirmer.enabled:
        return False
    if not confirmer.server.queued([Proposal(*PROBE)], sync=False):
        return True
    lags = confirmer.server.backlog().values()
    return bool(lags) and all(lag.consumed >= lag.end for lag in lags)


class UpToDate:
    """Picks the records that need not be sent. All lanes share it.

    Each entity still gets one write, since DataHub shows the time of the last as "last synced".
    Lineage is always sent, since a server rebuilds the edges from it even if nothing changed.
    """

    def __init__(self) -> None:
        self._synced, self._lock = set[int](), threading.Lock()
        """Hashes of the latest entities that were written to."""

    def split(
        self, records: Sequence[Proposal], held: Collection[Key]
    ) -> tuple[list[Proposal], list[Proposal]]:
        """Gives the records to send and those to skip. The server has the values of `held`."""
        skipped = {
            it.key: it for it in records if it.key in held and it.aspect not in LINEAGE_ASPECTS
        }
        written = {it.urn for it in records if it.key not in skipped and not it.is_timeseries}
        for record in sorted(skipped.values(), key=_fitness_to_sync):
            if record.urn not in written and hash(record.urn) not in self._synced:
                written.add(record.urn)
                del skipped[record.key]
        return [it for it in records if it.key not in skipped], list(skipped.values())

    def note_written(self, records: Iterable[Proposal]) -> None:
        with self._lock:
            if len(self._synced) > _REMEMBERED_ENTITIES:
                self._synced = set()
            self._synced.update(hash(it.urn) for it in records if not it.is_timeseries)


def _fitness_to_sync(record: Proposal) -> tuple[bool, bool, bool, int]:
    """Sorts the best record first. A server may store a patch without its run id."""
    is_patch = record.change_type == "PATCH"
    return is_patch, record.aspect != "status", record.is_key_aspect, len(record.value)
