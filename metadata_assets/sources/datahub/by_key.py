"""Reads what the source holds now, from its table or else through its API."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from metadata_assets.clients.readers import InstanceReader, TableReader, open_api
from metadata_assets.core.model.proposal import Key
from metadata_assets.core.model.results import Window
from metadata_assets.sources.base import Lookup, SourceContext
from metadata_assets.sources.datahub import rules
from metadata_assets.sources.datahub.config import DataHubConfig


@contextmanager
def open_source(config: DataHubConfig, context: SourceContext) -> Iterator[InstanceReader | None]:
    """Gives None for a recipe that reads only a topic."""
    if config.database_connection:
        with config.table() as table:
            yield TableReader(table, zone=lambda: config.clock_of(table).zone)
    elif config.needs_datahub_api and context.datahub_api:
        with open_api(context.datahub_api) as reader:
            yield reader
    else:
        yield None


@dataclass(frozen=True)
class SourceByKey:
    """Reads versioned aspects by key, for a stream that has no clock of its own."""

    config: DataHubConfig
    context: SourceContext

    @property
    def keeps_history(self) -> bool:
        return False

    def look_up(self, keys: Sequence[Key]) -> Lookup:
        with open_source(self.config, self.context) as source:
            assert source
            stored = list(source.current(keys))
            records = rules.Filters(self.config, source.current).admit(stored)
        for record in records:
            rules.prepare(record, self.config)
        present, admitted = {record.key for record in stored}, {record.key for record in records}
        return Lookup(
            records,
            filtered_out=[key for key in keys if key in present and key not in admitted],
            deleted=[key for key in keys if key not in present],
        )

    def split(self, keys: Iterable[Key]) -> Iterator[list[Key]]:
        with open_source(self.config, self.context) as source:
            assert source
            yield from source.split(keys)

    def clock(self) -> datetime:
        return datetime.now(UTC)

    def changed_since(self, since: datetime, interrupted: Window | None = None) -> Iterator[Key]:
        return iter(())
