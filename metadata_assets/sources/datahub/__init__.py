"""The `datahub` source: copies another DataHub instance."""

from collections.abc import Iterable

from metadata_assets.report import Finding
from metadata_assets.sources.base import Scan, Source, Stream
from metadata_assets.sources.datahub import parse_errors, versioned
from metadata_assets.sources.datahub.config import DataHubConfig


def _identity(config: DataHubConfig) -> str:
    assert config.database_connection
    return f"{config.database_connection.identity} table {config.database_table_name}"


def _check(config: DataHubConfig, scan: Scan) -> Iterable[Finding]:
    if config.database_connection:
        yield from versioned.check(config, scan)


SOURCE = Source(
    DataHubConfig,
    [
        Stream(
            "versioned_aspects",
            "The rows of the source's aspect table, in the order they were written.",
            versioned.read,
            identity=_identity,
            origin=("database", "sql"),
            when=lambda block: bool(block.get("database_connection")),
            windowed=True,
            checks=parse_errors.CHECKS,
            current=versioned.current,
            sync=lambda config: config.include_all_versions,
            overtaken=versioned.overtaken,
        ),
    ],
    check=_check,
    filters=(
        "exclude_aspects",
        "include_all_versions",
        "include_instance_entities",
        "include_soft_deleted_entities",
        "urn_pattern",
    ),
)
