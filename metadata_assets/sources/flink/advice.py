"""Suggests the lines for `source.config` that would resolve a source or a sink."""

import sys
from typing import Any

import yaml

from metadata_assets.sources.flink.config import FlinkConfig
from metadata_assets.sources.flink.snapshot import JobRun
from metadata_assets.sources.flink.tables.catalogs import NO_CONNECTOR
from metadata_assets.sources.flink.tables.connectors import UnfilledVariables
from metadata_assets.sources.flink.tables.endpoints import Endpoint, ShortName, UnknownTopics

SCRIPT = "<the job's script>.sql"
GATEWAY = "http://<gateway>:8083"
OR = "# or\n"

Lines = dict[str, Any]


def for_endpoint(config: FlinkConfig, run: JobRun, side: str, end: Endpoint, has_sql: bool) -> str:
    """Lists the ways that could work, the surest first."""
    return OR.join(map(_text, _ways(config, run, side, end, has_sql)))


def for_all_jobs() -> str:
    return _text({"jobs": {"*": {"sql_files": ["<folder>/{name}.sql"]}}})


def _text(lines: Lines) -> str:
    return yaml.safe_dump(lines, sort_keys=False, allow_unicode=True, width=sys.maxsize)


def _ways(config: FlinkConfig, run: JobRun, side: str, end: Endpoint, has_sql: bool) -> list[Lines]:
    def for_job(**settings: object) -> Lines:
        return {"jobs": {run.name: settings}}

    problem, script = end.problem, for_job(sql_files=[SCRIPT])
    declared = for_job(**{side: [{"platform": "<platform>", "name": "<dataset>"}]})
    if isinstance(problem, UnknownTopics):
        return [{"kafka_topics": [f"<{n} as Kafka spells it>" for n in problem.metric_spellings]}]
    if isinstance(problem, UnfilledVariables) and problem.names:
        return [for_job(sql_variables=dict.fromkeys(problem.names, "<value>")), declared]
    if isinstance(problem, ShortName):
        places = [f"{path.catalog}.{path.database}" for path in problem.fits]
        return [script, *(for_job(sinks_in=[place]) for place in places[:3])]
    is_table = end.mention.naming not in ("none", "topic") or end.mention.platform == "files"
    is_defined = end.table and str(problem) != NO_CONNECTOR
    if is_defined or not (is_table or end.path) or "*anonymous" in end.label:
        return [declared]
    if not end.path or end.path.catalog == "default_catalog":  # No gateway can see its tables.
        return [script]
    catalog: list[Lines] = [
        {"catalog_platform_map": {end.path.catalog: {"platform": "<platform>"}}}
    ]
    if config.connection.sql_gateway_url:
        return [*catalog, script] if has_sql else [script, *catalog]
    catalog.insert(0, {"connection": {"sql_gateway_url": GATEWAY}})
    # A deployment has a JobManager of its own, and seldom a gateway.
    return [script, *catalog] if run.deployment and not has_sql else [*catalog, script]
