"""`flink_lineage`: resolves the lineage of every run that discovery found."""

import contextlib
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from metadata_assets.core.errors import Error, PermanentError
from metadata_assets.core.model.proposal import Batch
from metadata_assets.core.model.report import Report
from metadata_assets.sources.base import SourceContext
from metadata_assets.sources.flink import snapshot
from metadata_assets.sources.flink.cluster.gateway import Gateway
from metadata_assets.sources.flink.config import FlinkConfig
from metadata_assets.sources.flink.lineage import GATEWAY_KEY, Resolution
from metadata_assets.sources.flink.snapshot import JobRun, Lineage, Snapshot
from metadata_assets.sources.flink.tables.catalogs import NOT_VISIBLE, Catalogs, Tables
from metadata_assets.sources.flink.tables.scripts import Scripts

CHECK = "lineage_resolved"


def read(config: FlinkConfig, context: SourceContext) -> Iterator[Batch]:
    found = snapshot.require(context.notes, snapshot.JOBS)
    if config.include_lineage:
        _resolve(config, found, snapshot.load(context.notes, snapshot.LINEAGE), context.report)
        _report(found, context.report)
    found.save(context.notes, snapshot.LINEAGE)
    yield from ()


def _resolve(config: FlinkConfig, found: Snapshot, last: Snapshot | None, report: Report) -> None:
    scripts = Scripts(config)
    url = config.connection.sql_gateway_url
    with (
        Gateway(config.connection, url) if url else contextlib.nullcontext() as gateway,
        ThreadPoolExecutor(config.max_workers) as pool,
    ):
        catalogs, topics = Catalogs(gateway), set(config.kafka_topics)

        def attempt(run: JobRun) -> Resolution | Error:
            try:
                if run.plan_error:
                    raise PermanentError(f"Its plan cannot be read: {run.plan_error}.")
                tables = Tables(config, catalogs, scripts.of(run.name))
                return Resolution(config, run, tables, topics, run.flink_version)
            except Error as error:
                return error

        results = list(pool.map(attempt, found.runs))
        # Metrics write `.` as `_`. Another job's table may give the topic's true name.
        topics.update(*(result.topics for result in results if isinstance(result, Resolution)))
        results = [
            attempt(run) if isinstance(result, Resolution) and result.needs_topic_names else result
            for run, result in zip(found.runs, results, strict=True)
        ]

    earlier = {(run.key, run.id, run.start): run.lineage for run in last.runs} if last else {}
    report.source.start("lineage_extracted", "lineage_failed")
    report.source["tables_described"] = catalogs.tables_described
    failed: dict[str, list[str]] = defaultdict(list)
    for run, result in zip(found.runs, results, strict=True):
        # A run's tables do not change, so an outage must not replace what was known of them.
        known = earlier.get((run.key, run.id, run.start))
        if isinstance(result, Error):
            run.lineage = known
            report.source.add("lineage_failed")
            failed[str(result)].append(run.key)
        else:
            run.lineage = known if _table_disappeared(known, result.lineage) else result.lineage
            report.source.add("lineage_extracted")
    for error, names in failed.items():
        found.failures.append(f"The lineage of {_jobs(names)} was not read. {error}")
        report.warn(found.failures[-1], CHECK)


def _jobs(names: Iterable[str]) -> str:
    unique = [f"`{name}`" for name in dict.fromkeys(names)]
    if len(unique) == 1:
        return f"job {unique[0]}"
    return f"{len(unique)} jobs ({', '.join(unique[:3])}{', ...' * (len(unique) > 3)})"


def _table_disappeared(known: Lineage | None, now: Lineage) -> bool:
    """Tells whether a table that resolved earlier was dropped, or the gateway forgot it."""
    hidden = any(end.reason == NOT_VISIBLE for end in now.unresolved)
    return known is not None and hidden and now.resolved < known.resolved


def _indented(fix: str) -> str:
    return textwrap.indent(fix.rstrip(), "    ")


def _report(found: Snapshot, report: Report) -> None:
    """Reports on each job's newest run, since older runs would repeat its warnings."""
    jobs = {name: run.lineage for name, run in found.newest.items() if run.lineage}
    resolved = sum(lineage.resolved for lineage in jobs.values())
    unresolved = [(name, end) for name, lineage in jobs.items() for end in lineage.unresolved]
    outputs = [output for lineage in jobs.values() for output in lineage.outputs]
    share = resolved / (resolved + len(unresolved)) if unresolved else 1.0
    links = sum(len(sources) for output in outputs for sources in output.columns.values())
    report.source.update(
        lineage_sources_found=sum(len(lineage.inputs) for lineage in jobs.values()),
        lineage_sinks_found=sum(len(lineage.output_urns) for lineage in jobs.values()),
        lineage_unclassified_nodes=len(unresolved),
        column_links_found=links,
    )
    report.source[CHECK] = round(share, 4)
    # Without a gateway, these would each get the same advice.
    need_gateway = [(name, end) for name, end in unresolved if GATEWAY_KEY in end.fix]
    if len(need_gateway) > 1:
        unresolved = [(name, end) for name, end in unresolved if GATEWAY_KEY not in end.fix]
        report.warn(
            f"{len(need_gateway)} inputs and outputs of {_jobs(name for name, _ in need_gateway)} "
            f"are unresolved: no `{GATEWAY_KEY}` is set, so nothing says what their tables stand "
            f"for. To resolve them, add to source.config:\n{_indented(need_gateway[0][1].fix)}",
            CHECK,
        )
    for name, end in unresolved:
        report.warn(
            f"Job `{name}`: the {end.side[:-1]} `{end.subject}` is unresolved: {end.reason}. "
            f"To resolve it, add to source.config:\n{_indented(end.fix)}",
            CHECK,
        )
    for name, lineage in jobs.items():
        if lineage.untraced:
            report.warn(
                f"Job `{name}` has incomplete column lineage: {'; '.join(lineage.untraced)}."
            )
