"""The `datahub` source: copies another DataHub instance."""

from collections.abc import Iterable, Mapping
from typing import Any

from metadata_assets.core.config.base import may_be_on
from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.report import Finding
from metadata_assets.sources.base import Source, SourceContext, Stream
from metadata_assets.sources.datahub import (
    api,
    changes,
    parse_errors,
    rules,
    timeseries,
    timeseries_history,
    topic,
    versioned,
)
from metadata_assets.sources.datahub.by_key import SourceByKey
from metadata_assets.sources.datahub.config import DataHubConfig
from metadata_assets.sources.datahub.mirrored import MirroredSource


def _identity(config: DataHubConfig) -> str:
    assert config.database_connection
    return f"{config.database_connection.identity} table {config.database_table_name}"


def _check(config: DataHubConfig, context: SourceContext) -> Iterable[Finding]:
    if config.database_connection:
        yield from versioned.check(config, context)
    if config.needs_datahub_api:
        yield from api.check(context)
    if config.kafka_connection:
        yield from topic.check(config)


def _preflight(config: DataHubConfig, context: SourceContext) -> None:
    if config.needs_datahub_api:
        api.preflight(context)
    source, target = context.reads_api and context.datahub_api, context.target_api
    if config.mirror and source and target and source.identity == target.identity:
        raise UsageError(f"A mirror cannot write to its own source, {source.identity}.")
    if config.kafka_connection:
        topic.preflight(config)


def _change_log(config: DataHubConfig, context: SourceContext) -> changes.MirrorLog | None:
    return changes.MirrorLog(config, context) if config.follows_log else None


def _pulls_from_api(block: Mapping[str, Any]) -> bool:
    return may_be_on(block.get("pull_from_datahub_api"))


def _reads_kafka(block: Mapping[str, Any]) -> bool:
    return block.get("kafka_connection") is not None


SOURCE = Source(
    DataHubConfig,
    [
        Stream(
            versioned.NAME,
            "The rows of the source's aspect table, in the order they were written.",
            versioned.read,
            identity=_identity,
            origin=("database", "sql"),
            when=lambda block: bool(block.get("database_connection")),
            windowed=True,
            checks=parse_errors.CHECKS,
            by_key=versioned.TableByKey,
            position_at=versioned.position_at,
        ),
        Stream(
            "api_aspects",
            "The current versioned aspects of every entity, read through the source's API.",
            api.read,
            identity=lambda config: "datahub_api",  # The position names the server.
            origin=("api", "datahub"),
            when=_pulls_from_api,
            checks=parse_errors.CHECKS,
            by_key=SourceByKey,
        ),
        Stream(
            changes.NAME,
            "Edits, rollbacks and deletions, from the source's versioned change log on Kafka.",
            changes.read,
            identity=changes.identity,
            origin=("change_log", "kafka"),
            when=lambda block: may_be_on(block.get("mirror")) and _reads_kafka(block),
            is_change_log=True,
            checks=changes.CHECKS,
            by_key=SourceByKey,
        ),
        Stream(
            "timeseries_history",
            "Profiles, usage and run events of any age, read through the source's API.",
            timeseries_history.read,
            identity=lambda config: "datahub_api",
            origin=("api", "datahub"),
            when=lambda block: may_be_on(block.get("timeseries_history")),
            without_deleted_entities=timeseries.without_deleted_entities,
        ),
        Stream(
            timeseries.NAME,
            "Profiles, usage and run events, from the source's change log on Kafka.",
            timeseries.read,
            identity=timeseries.identity,
            origin=("topic", "kafka"),
            when=_reads_kafka,
            windowed=True,
            checks=timeseries.CHECKS,
            position_at=timeseries.position_at,
            without_deleted_entities=timeseries.without_deleted_entities,
        ),
    ],
    check=_check,
    filtered=rules.RecipeFilters,
    change_log=_change_log,
    mirrored=MirroredSource,
    preflight=_preflight,
    filters=(
        "exclude_aspects",
        "include_all_versions",
        "include_instance_entities",
        "include_soft_deleted_entities",
        "urn_pattern",
    ),
)
