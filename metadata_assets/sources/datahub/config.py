"""The `datahub` source's block of a recipe."""

import os
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from metadata_assets.clients.aspect_table.same_table import TableAddress
from metadata_assets.clients.aspect_table.table import AspectTable
from metadata_assets.clients.database import DatabaseConfig
from metadata_assets.clients.kafka.config import ConsumerConnection, Topic
from metadata_assets.core.config.base import Pattern, suggest
from metadata_assets.sources.base import SourceConfig
from metadata_assets.sources.datahub.clock import Clock

# Copying these would start schedules, grant access or overwrite the target's own identity.
INSTANCE_TYPES = frozenset(
    {
        "dataHubAccessToken",
        "dataHubConnection",
        "dataHubExecutionRequest",
        "dataHubIngestionSource",
        "dataHubRetention",
        "dataHubSecret",
        "dataHubUpgrade",
        "globalSettings",
        "inviteToken",
        "telemetry",
    }
)
# Of these types, only some entities belong to the instance. Those have this value in this field
# of this aspect.
INSTANCE_FLAGS = {
    "corpuser": ("corpUserInfo", "system", True),
    "dataHubPolicy": ("dataHubPolicyInfo", "editable", False),
}
CREDENTIALS = "corpUserCredentials"


def _instance_type(name: str) -> str:
    if name not in (known := {*INSTANCE_TYPES, *INSTANCE_FLAGS, CREDENTIALS}):
        raise ValueError(
            f"`{name}` is not skipped, so it need not be named. {suggest(name, known)}"
        )
    return name


def _zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        hint = suggest(name, available_timezones())
        hint = hint if hint.startswith("Did") else "Give a name such as `Europe/Berlin`."
        raise ValueError(f"`{name}` is not a time zone. {hint}") from None
    return name


class DataHubConfig(SourceConfig):
    """Copies another DataHub instance."""

    database_connection: DatabaseConfig | None = None
    """The database that holds the versioned aspects."""
    database_table_name: str = "metadata_aspect_v2"
    """The table, or `schema.table`."""
    database_query_batch_size: PositiveInt = 4000
    """Rows in one query. Large rows make it smaller."""
    database_timezone: Annotated[str, AfterValidator(_zone)] = "UTC"
    """The zone that the source's GMS stamps `createdon` in. Its rows can overrule this."""
    lookback_seconds: NonNegativeInt = 300
    """How far behind the checkpoint to look for rows that were committed late."""
    query_timeout: PositiveFloat | None = None
    """The longest one query may take, in seconds."""
    kafka_connection: ConsumerConnection | None = None
    """The cluster that holds the timeseries aspects."""
    kafka_topic_name: Topic = "MetadataChangeLog_Timeseries_v1"
    """The topic of their change log."""
    kafka_versioned_topic_name: Topic = "MetadataChangeLog_Versioned_v1"
    """The topic of the versioned aspects' change log, which a mirror follows."""
    mirror: bool = False
    """The target is to equal the source, so what is deleted there is deleted on the target."""
    timeseries_history: bool = False
    """Also read all timeseries values from the server in `datahub_api`, however old they are."""
    pull_from_datahub_api: bool = False
    """Read the versioned aspects from the server in `datahub_api`, in place of a database."""
    max_workers: int = Field(default_factory=lambda: 5 * (os.cpu_count() or 4), ge=1, le=1000)
    """Requests in flight to `datahub_api`. By default five for each CPU."""
    include_all_versions: bool = False
    """Copy each aspect's history too, oldest first."""
    include_soft_deleted_entities: bool = True
    """Copy entities whose status is `removed`."""
    include_instance_entities: frozenset[Annotated[str, AfterValidator(_instance_type)]] = (
        frozenset()
    )
    """Types to copy although they belong to the source instance, such as `dataHubSecret`."""
    exclude_aspects: frozenset[str] = frozenset(
        {"datahubIngestionRunSummary", "datahubIngestionCheckpoint", "testResults"}
    )
    """Aspects to leave out. A list given here replaces the default."""
    urn_pattern: Pattern = Field(default_factory=Pattern)
    """The entities to copy."""
    drop_duplicate_schema_fields: bool = False
    """Keep only the first schema field of each path, since servers refuse duplicates."""
    preserve_system_metadata: bool = True
    """Send the source's run ids and times, and not this run's."""
    commit_state_interval: PositiveInt = 1000
    """Records between checkpoints."""
    commit_with_parse_errors: bool = False
    """Make an unparsable record a dead letter. Otherwise every run reads it again."""
    structured_properties_template_cache_invalidation_interval: NonNegativeFloat = 1
    """Seconds to wait after sending definitions, for the target's cache to see them."""

    @model_validator(mode="after")
    def _reads_something(self) -> Self:
        if self.database_connection:
            return self
        if not (self.kafka_connection or self.needs_datahub_api):
            raise ValueError(
                "it reads nothing. Give `database_connection`, `kafka_connection` or "
                "`pull_from_datahub_api`."
            )
        if self.kafka_connection and not self.include_soft_deleted_entities:
            raise ValueError(
                "`include_soft_deleted_entities: false` needs `database_connection`, since the "
                "topic does not tell which entities are removed."
            )
        return self

    @model_validator(mode="after")
    def _can_mirror(self) -> Self:
        if not self.mirror:
            return self
        if not (self.database_connection or self.pull_from_datahub_api):
            raise ValueError(
                "`mirror` needs `database_connection` or `pull_from_datahub_api`, to read what "
                "the source holds."
            )
        if not self.include_soft_deleted_entities:
            raise ValueError(
                "`mirror` cannot have `include_soft_deleted_entities: false`: an entity that is "
                "soft-deleted at the source would stay visible on the target."
            )
        if self.kafka_versioned_topic_name == self.kafka_topic_name:
            raise ValueError("`kafka_versioned_topic_name` and `kafka_topic_name` must differ.")
        return self

    @property
    def follows_log(self) -> bool:
        """Whether it has the stream `changes`."""
        return self.mirror and self.kafka_connection is not None

    def table(self) -> AspectTable:
        assert self.database_connection
        return AspectTable(
            self.database_connection,
            self.database_table_name,
            page_rows=self.database_query_batch_size,
            query_timeout=self.query_timeout,
            connects_once=True,
        )

    def clock_of(self, table: AspectTable, near: datetime | None = None) -> Clock:
        return Clock.of(table, self.database_timezone, near)

    @property
    def is_mirror(self) -> bool:
        return self.mirror

    @property
    def table_address(self) -> TableAddress | None:
        database = self.database_connection
        return TableAddress(database, self.database_table_name) if database else None

    @property
    def needs_datahub_api(self) -> str | None:
        keys = ("pull_from_datahub_api", "timeseries_history")
        return next((key for key in keys if getattr(self, key)), None)

    def warnings(self) -> Iterable[str]:
        if self.include_all_versions and not self.database_connection:
            yield "include_all_versions: only `database_connection` can read history."
        if self.mirror and not self.kafka_connection:
            yield (
                "mirror: without `kafka_connection`, deletions and rollbacks wait for "
                "`metadata-assets verify --repair`."
            )
        elif self.mirror and self.stateful_ingestion.enabled is False:
            yield (
                "mirror: with `stateful_ingestion.enabled: false` it keeps no place in the change "
                "log, so deletions and rollbacks wait for `metadata-assets verify --repair`."
            )
        for aspect in sorted(name for name in self.exclude_aspects if name.endswith("Key")):
            yield (
                f"exclude_aspects: leaving out the key aspect {aspect} does not leave out its "
                "entities, since the target rebuilds it. Use `urn_pattern` for that."
            )
