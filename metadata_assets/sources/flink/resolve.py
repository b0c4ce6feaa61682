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
from metadata_assets.sources.flink import advice, known_topics, snapshot
from metadata_assets.sources.flink.cluster.gateway import Gateway
from metadata_assets.sources.flink.config import FlinkConfig
from metadata_assets.sources.flink.lineage import Resolution, best
from metadata_assets.sources.flink.snapshot import JobRun, Lineage, Snapshot, Unresolved
from metadata_assets.sources.flink.tables.catalogs import NOT_DEFINED, NOT_VISIBLE, Catalogs, Tables
from metadata_assets.sources.flink.tables.ddl import Session
from metadata_assets.sources.flink.tables.scripts import Scripts

CHECK = "lineage_resolved"


def read(config: FlinkConfig, context: SourceContext) -> Iterator[Batch]:
    found = snapshot.require(context.notes, snapshot.JOBS)
    if config.include_lineage:
        _resolve(config, found, snapshot.load(context.notes, snapshot.LINEAGE), context)
        _report(found, context.report)
    found.save(context.notes, snapshot.LINEAGE)
    yield from ()


def _resolve(
    config: FlinkConfig, found: Snapshot, last: Snapshot | None, context: SourceContext
) -> None:
    scripts, report = Scripts(config), context.report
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
                sql = scripts.of(run)

                def resolve(script: Session) -> Resolution:
                    tables = Tables(config, catalogs, script)
                    return Resolution(config, run, tables, topics, run.flink_version)

                result = best(run, sql.session, resolve)
                for end in result.lineage.unresolved:
                    if sql.missing and advice.SCRIPT in end.fix:
                        end.reason += f" ({'; '.join(sql.missing)})"
                return result
            except Error as error:
                return error

        results = list(pool.map(attempt, found.runs))
        # Metrics write `.` as `_`. Another job's table may give the topic's true name.
        topics.update(*(result.topics for result in results if isinstance(result, Resolution)))
        doubtful = [result.doubtful_topics for result in results if isinstance(result, Resolution)]
        topics.update(known_topics.in_target(config, context, set().union(*doubtful), topics))
        results = [
            attempt(run) if isinstance(result, Resolution) and result.doubtful_topics else result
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
            run.lineage = known if _was_better_known(known, result.lineage) else result.lineage
            report.source.add("lineage_extracted")
    for error, names in failed.items():
        found.failures.append(f"The lineage of {_jobs(names)} was not read. {error}")
        report.warn(found.failures[-1], CHECK)


def _jobs(names: Iterable[str]) -> str:
    unique = [f"`{name}`" for name in dict.fromkeys(names)]
    if len(unique) == 1:
        return f"job {unique[0]}"
    return f"{len(unique)} jobs ({', '.join(unique[:3])}{', ...' * (len(unique) > 3)})"


def _was_better_known(known: Lineage | None, now: Lineage) -> bool:
    """Tells whether a table or a script has gone, or a script was edited for a later deployment."""
    if known is None:
        return False
    hidden = any(end.reason.startswith((NOT_VISIBLE, NOT_DEFINED)) for end in now.unresolved)
    has_lost = now.resolved < known.resolved
    is_edited = now.differs_from_sql and not known.differs_from_sql
    return (is_edited and (has_lost or not known.unresolved)) or (hidden and has_lost)


def _indented(fix: str) -> str:
    return textwrap.indent(fix.rstrip(), "    ")


def _warn_together(
    unresolved: list[tuple[str, Unresolved]], report: Report
) -> list[tuple[str, Unresolved]]:
    """Warns once of all that a script would resolve, and likewise a gateway. Returns the rest."""
    groups: dict[str, list[tuple[str, Unresolved]]] = defaultdict(list)
    for name, end in unresolved:
        first = end.fix.partition(advice.OR)[0]
        is_unseen = NOT_DEFINED in end.reason or first == end.fix
        cure = next((c for c in (advice.SCRIPT, advice.GATEWAY) if c in first and is_unseen), "")
        groups[cure].append((name, end))
    rest = groups.pop("", [])
    for cure, group in groups.items():
        names, (_, end) = [name for name, _ in group], group[0]
        if len(group) == 1:
            rest += group
            continue
        for_all = cure == advice.SCRIPT and len(set(names)) > 1
        report.warn(
            f"{len(group)} inputs and outputs of {_jobs(names)} are unresolved, such as "
            f"`{end.subject}`: {end.reason}. To resolve them, add to source.config:\n"
            f"{_indented(advice.for_all_jobs() if for_all else end.fix)}",
            CHECK,
        )
    return rest


def _report(found: Snapshot, report: Report) -> None:
    """Reports on each job's newest run, since older runs would repeat its warnings."""
    jobs = {name: run.lineage for name, run in found.flows.items() if run.lineage}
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
    unresolved = _warn_together(unresolved, report)
    for name, end in unresolved:
        report.warn(
            f"Job `{name}`: the {end.side[:-1]} `{end.subject}` is unresolved: {end.reason}. "
            f"To resolve it, add to source.config:\n{_indented(end.fix)}",
            CHECK,
        )
    for name, lineage in jobs.items():
        if lineage.untraced:
            report.warn(
                f"Job `{name}` has incomplete column lineage: {'; '.join(lineage.untraced)}.",
                CHECK if lineage.differs_from_sql else None,  # Its datasets are in doubt too.
            )
    if hiding := [name for name, lineage in jobs.items() if lineage.hides_filters]:
        report.warn(
            f"Flink does not show a filter in a JDBC scan, so the columns that {_jobs(hiding)} "
            "only filters on may be missing from `inputDatasetFields`. `sql_files` would give them."
        )
