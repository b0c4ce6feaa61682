"""The `mysql` and `mariadb` sources: a server's schemas, and profiles of its tables."""

from collections.abc import Iterator, Mapping
from typing import Any

from metadata_assets.clients.gms.domains import domain_urns
from metadata_assets.core.config.base import may_be_on
from metadata_assets.core.model.report import Finding, probe
from metadata_assets.sources.base import Source, SourceContext, Stream
from metadata_assets.sources.mysql import profiles, schemas
from metadata_assets.sources.mysql.config import MariaDBConfig, MySQLConfig
from metadata_assets.sources.mysql.server import connected


def _check(config: MySQLConfig, context: SourceContext) -> Iterator[Finding]:
    def describe_server() -> str:
        with connected(config) as server:
            return f"version {server.version}; databases to read: {len(server.databases())}"

    def look_up_domains() -> str:
        return ", ".join(domain_urns(config.domain, context.datahub_api).values())

    yield probe(config.identity, describe_server)
    if config.domain:
        yield probe("domain", look_up_domains)


def _may_profile(block: Mapping[str, Any]) -> bool:
    profiling = block.get("profiling")
    return isinstance(profiling, Mapping) and may_be_on(profiling.get("enabled"))


def _source(config: type[MySQLConfig]) -> Source[MySQLConfig]:
    origin = ("server", config.PLATFORM)
    streams: list[Stream[MySQLConfig]] = [
        Stream(
            "schemas",
            "Databases, tables, views and stored procedures, with their columns and lineage.",
            schemas.read,
            identity=lambda config: config.identity,
            origin=origin,
            is_full_listing=True,
            checks={schemas.READABLE: "Every table, view and procedure could be read in full."},
        ),
        Stream(
            "profiles",
            "Row counts, sizes and column statistics of tables.",
            profiles.read,
            identity=lambda config: config.identity,
            origin=origin,
            when=_may_profile,
            checks={profiles.PROFILED: "No table's profile was denied or ran out of time."},
        ),
    ]
    return Source(config, streams, _check)


SOURCE = _source(MySQLConfig)
MARIADB = _source(MariaDBConfig)
