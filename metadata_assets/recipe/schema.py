"""The top level of a recipe."""

import difflib
import re
from collections.abc import Iterable
from datetime import date
from typing import Annotated, Any
from zoneinfo import ZoneInfo, available_timezones

from croniter import croniter
from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    StringConstraints,
    TypeAdapter,
    ValidationInfo,
    field_validator,
)

from metadata_assets.clients.database import DatabaseConfig
from metadata_assets.clients.gms.config import ServerConfig
from metadata_assets.connectors.config import ConnectorConfig
from metadata_assets.core.config.base import Config
from metadata_assets.recipe.notify import Recipient
from metadata_assets.recipe.reporting import Reporter
from metadata_assets.sinks import SinkChoice
from metadata_assets.sources import OfficialSourceChoice, SourceChoice, choice_for
from metadata_assets.transformers import (
    ConnectorTransformerChoice,
    PackagedTransformerChoice,
    TransformerChoice,
)

PipelineName = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)
]


def _valid_cron(text: str) -> str:
    fields = len(text.split())
    named = text in ("@hourly", "@daily", "@weekly", "@monthly")
    if not named and (fields != 5 or not croniter.is_valid(text, strict=True)):
        raise ValueError(f"`{text}` is not a cron expression. Give five fields, as in `0 * * * *`.")
    return text


def _valid_zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (ValueError, KeyError, OSError):
        close = difflib.get_close_matches(name, available_timezones(), n=1) or ["Europe/Berlin"]
        raise ValueError(f"`{name}` is not a time zone. Give one such as {close[0]}.") from None


def _valid_owner(text: str) -> str:
    if not re.fullmatch(r"team:[\w-]+|[\w.%+-]+@[\w.-]+\.[A-Za-z]{2,7}", text, re.ASCII):
        raise ValueError(f"`{text}` is not an e-mail address. Write a team as `team:name`.")
    return text


class Orchestration(Config):
    """How Dagster or Airflow runs the pipeline."""

    schedule: Annotated[str, AfterValidator(_valid_cron)] | None = None
    """A cron expression. Without it Dagster's schedule is hourly, and stopped."""
    timezone: Annotated[str, AfterValidator(_valid_zone)] = "UTC"
    """The time zone of the pipeline's schedules, such as `Europe/Berlin`."""
    owners: tuple[Annotated[str, AfterValidator(_valid_owner)], ...] = ()
    """Who looks after the pipeline: e-mail addresses, or teams as `team:name`."""
    history_start: date = Field(date(2020, 1, 1), ge=date(1970, 1, 1), lt=date(3000, 1, 1))
    """The first daily partition."""
    days_per_run: PositiveInt = 366
    """The most days that one run of a backfill takes. Fewer give more runs to go side by side."""
    max_change_percent: float | None = Field(None, ge=0, le=100)
    """A run that would change or remove more than this share of the aspects that the pipeline
    sends and the target has writes nothing, and fails with its plan. `run --force` lets one run
    through."""
    retries: NonNegativeInt = 3
    """How often a step is tried again after an outage. `run` retries only if this is set."""
    sensor_interval_seconds: PositiveInt = 60
    """How often the Flink sensor looks at the cluster."""


class Verification(Config):
    """When the target is verified, how it is read, and what a repair may delete."""

    after_run: bool = False
    """Verify after each run and each backfill window."""
    database_connection: DatabaseConfig | None = None
    """The target's database. It is the fastest way, and needs no server."""
    database_table_name: str = "metadata_aspect_v2"
    """The target's table, or `schema.table`."""
    wait_seconds: NonNegativeFloat = 30
    """How long to wait for asynchronous writes once the differences stop going down."""
    schedule: Annotated[str, AfterValidator(_valid_cron)] | None = None
    """A cron expression on which the whole target is verified."""
    repair: bool = False
    """Repair in the runs that `schedule` starts. For a mirror, that includes deleting."""
    max_delete_percent: float = Field(10, ge=0, le=100)
    """Deletions of a larger share of the aspects in 24 hours are held. 20 entities always pass."""
    timeseries_retention_days: PositiveInt | None = None
    """How long the target keeps usage and operations. Older ones that it lacks are `expired`."""

    def warnings(self) -> Iterable[str]:
        if self.repair and not self.schedule:
            yield "repair: it has no effect without `schedule`. By hand, use `verify --repair`."


class Undo(Config):
    """What runs keep so that `undo` can take them back."""

    enabled: bool | None = None
    """Keep the earlier value of each aspect that a run changes. Unset, the source `datahub`
    does not keep what it merely creates. What a run deletes is always kept."""
    keep_days: PositiveInt = Field(14, le=36500)
    """How long after its start a run can be undone."""


class Recipe(Config):
    """A pipeline: where metadata comes from, what is done to it, and where it goes."""

    IGNORED = ("failure_log", "recording", "deployment")

    connector: ConnectorConfig = Field(default_factory=ConnectorConfig)
    """The environment of official sources and transformers."""
    source: SourceChoice
    """Its `type` and `config`."""
    sink: SinkChoice
    """Its `type` and `config`. Left out, it is the server in the environment or ~/.datahubenv."""
    transformers: tuple[TransformerChoice, ...] = ()
    """Each one's `type` and `config`, applied in order."""
    keep_edits: bool = True
    """A scan keeps the tags, terms, owners, domains, links, structured properties and lineage that
    others added. With `false`, it replaces each of these aspects."""
    pipeline_name: PipelineName | None = None
    """Names the assets and the state. By default it is the file's name without its ending."""
    run_id: str | None = None
    """The run id stamped on records that have none. By default it is Dagster's."""
    datahub_api: ServerConfig | None = None
    """The server to read from, where a source or `verify` needs one."""
    flags: dict[str, Any] = Field(default_factory=dict)
    """The official client's experimental flags, for an official source."""
    reporting: tuple[Reporter, ...] = ()
    """Where each run's report goes. DataHub's Ingestion page needs no entry here."""
    notify: tuple[Recipient, ...] = ()
    """Who is told of failures, held removals and breaking changes."""
    orchestration: Orchestration = Field(default_factory=Orchestration)
    """Schedule, partitions and retries."""
    verification: Verification = Field(default_factory=Verification)
    """How the copy is proved."""
    undo: Undo = Field(default_factory=Undo)
    """Whether, and for how long, a run can be taken back."""

    @field_validator("source", mode="before")
    @classmethod
    def _native_or_official(cls, block: Any, info: ValidationInfo) -> Any:
        if not isinstance(block, dict):
            return block
        return choice_for(block.get("type"), _connector(info)).model_validate(block)

    @field_validator("transformers", mode="before")
    @classmethod
    def _from_either_environment(cls, blocks: Any, info: ValidationInfo) -> Any:
        if _connector(info).names_code:
            return TypeAdapter(tuple[PackagedTransformerChoice, ...]).validate_python(blocks)
        if isinstance(info.data.get("source"), OfficialSourceChoice):
            return TypeAdapter(tuple[ConnectorTransformerChoice, ...]).validate_python(blocks)
        return blocks

    def warnings(self) -> Iterable[str]:
        if self.flags and not isinstance(self.source, OfficialSourceChoice):
            yield "flags: this key is accepted, but has no effect here."


def _connector(info: ValidationInfo) -> ConnectorConfig:
    """Gives the `connector` block. A wrong one is replaced, so that it causes no further errors."""
    connector: ConnectorConfig | None = info.data.get("connector")
    return connector or ConnectorConfig(requirements=())
