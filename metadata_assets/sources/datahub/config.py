"""The `datahub` source's block of a recipe."""

from collections.abc import Iterable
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

from metadata_assets.database import DatabaseConfig
from metadata_assets.recipe.config import Pattern, suggest
from metadata_assets.sources.base import SourceConfig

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
# Of these types, only some entities belong to the instance. An aspect's field tells which.
INSTANCE_MARKS = {
    "corpuser": ("corpUserInfo", "system", True),
    "dataHubPolicy": ("dataHubPolicyInfo", "editable", False),
}
CREDENTIALS = "corpUserCredentials"


def _instance_type(name: str) -> str:
    if name not in (known := {*INSTANCE_TYPES, *INSTANCE_MARKS, CREDENTIALS}):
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
    database_query_batch_size: PositiveInt = 10_000
    """Rows in one query. Large rows make it smaller."""
    database_timezone: Annotated[str, AfterValidator(_zone)] = "UTC"
    """The zone that the source's GMS stamps `createdon` in; its /config shows it."""
    lookback_seconds: NonNegativeInt = 300
    """How far behind the checkpoint to look for rows that were committed late."""
    query_timeout: PositiveFloat | None = None
    """The longest one query may take, in seconds."""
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
    """Make an unparsable record a dead letter. Otherwise it holds the checkpoint."""
    structured_properties_template_cache_invalidation_interval: NonNegativeFloat = 1
    """Seconds to wait after sending definitions, for the target's cache to see them."""

    @model_validator(mode="after")
    def _reads_something(self) -> Self:
        if not self.database_connection:
            raise ValueError(
                "it reads nothing. Give `database_connection`, `kafka_connection` or "
                "`pull_from_datahub_api`."
            )
        return self

    def warnings(self) -> Iterable[str]:
        for aspect in sorted(name for name in self.exclude_aspects if name.endswith("Key")):
            yield (
                f"exclude_aspects: leaving out the key aspect {aspect} does not leave out its "
                "entities, since the target rebuilds it. Use `urn_pattern` for that."
            )
