"""The one interface through which sources, targets and transformers read aspects by key."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence

from metadata_assets.core.errors import PermanentError
from metadata_assets.core.model.proposal import Key, Proposal


class AspectReader(ABC):
    """Reads what a DataHub, a catalog or a file holds now. Threads may share a reader."""

    name: str
    """The place that is read, without credentials."""
    batch_records = 5000
    """How many records it is best asked for at once."""
    threads = 1
    is_server = False
    """The place is a DataHub server, which rewrites some values and may have queued writes."""
    reads_timeseries = True
    entity_types: Sequence[str] = ()
    """The types to pass to `urns`, where entities can only be listed one type at a time."""
    damage: Sequence[str] = ()
    """A message for each part of the place that cannot be read."""

    @abstractmethod
    def current(self, keys: Iterable[Key]) -> Iterable[Proposal]:
        """Reads the versioned aspects under these keys. Large values come a few at a time."""

    @abstractmethod
    def events(self, records: Sequence[Proposal]) -> Iterable[Proposal]:
        """Reads the stored timeseries values that may correspond to these records."""

    @abstractmethod
    def urns(self, entity_type: str) -> Iterator[str]:
        """Lists the entities of one of `entity_types`, or all entities where that is empty."""

    @abstractmethod
    def sizes(self, urns: Sequence[str]) -> Iterable[tuple[Key, int]]:
        """Lists each versioned aspect of these entities, with its size in bytes."""

    def identical(self, records: Sequence[Proposal]) -> set[Key]:
        """Finds keys whose stored value is the record's, byte for byte, if that is cheap to tell.

        What it leaves out has to be read and compared.
        """
        return set()

    def newest_events(self, urns: Sequence[str]) -> Iterable[Proposal]:
        """Reads timeseries values of these entities, with the newest of each aspect among them."""
        return ()

    def referrers(self, urn: str, limit: int) -> set[str] | None:
        """Lists the entities that have this one as a tag, term, domain, owner, group or parent.

        Gives None if the place cannot tell, or has more than `limit` such references.
        """
        return None

    def lineage_neighbours(self, urns: Collection[str], limit: int) -> Collection[str]:
        """Lists at most `limit` entities, among them all that state a link from one of these."""
        raise PermanentError(f"{self.name} has no index of lineage.")

    def entities(self, urns: Sequence[str], wanted: Iterable[Key]) -> Iterator[Proposal]:
        """Reads every versioned aspect of these entities.

        One that is not `wanted` may come without its value.
        """
        present = {key for key, _ in self.sizes(urns)}
        with_values = present.intersection(wanted)
        yield from (Proposal(*key) for key in present - with_values)
        yield from self.current(with_values)

    def read(self, records: Sequence[Proposal]) -> Iterator[Proposal]:
        """Reads what is stored in the place of these records, versioned or timeseries."""
        if keys := dict.fromkeys(record.key for record in records if not record.is_timeseries):
            yield from self.current(keys)
        if events := [record for record in records if record.is_timeseries]:
            yield from self.events(events)
