"""Pairs a job's sinks with the tables it is known to write.

Many sinks give only the last part of their table's name, or none. The default job name and the
INSERT statements of the job's SQL files list the full names, in statement order.
"""

import contextlib
import itertools
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from metadata_assets.sources.flink.columns import table_rows
from metadata_assets.sources.flink.columns.rows import Row
from metadata_assets.sources.flink.columns.trace import Trace
from metadata_assets.sources.flink.plan import operator_names
from metadata_assets.sources.flink.plan.operator_names import Mention
from metadata_assets.sources.flink.snapshot import JobRun
from metadata_assets.sources.flink.tables.catalogs import Tables, ends_in
from metadata_assets.sources.flink.tables.connectors import UnknownDataset
from metadata_assets.sources.flink.tables.ddl import Session
from metadata_assets.sources.flink.tables.definitions import Insert, TablePath
from metadata_assets.sources.flink.tables.endpoints import Endpoint, ShortName

_QUOTED = r"`((?:[^`]|``)+)`"
_REFRESH_JOB = re.compile(rf"Materialized_table_{_QUOTED}\.{_QUOTED}\.{_QUOTED}_\w+_refresh_job")


class Known(NamedTuple):
    """What else is known of where a job writes."""

    sinks_in: Collection[str]
    """The catalogs and databases in which the recipe says that its sinks are."""
    read: Collection[TablePath | None]
    """The tables that it reads."""


def could_be_started_by(script: Session, sinks: Sequence[Endpoint]) -> bool:
    """Tells whether these INSERTs can make this many sinks, and have a table for each named one."""
    named = [sink.mention for sink in sinks if sink.mention.naming != "none"]
    return len(_distinct(script.inserts)) <= len(sinks) <= len(script.inserts) and all(
        any(_is_named(insert.target, mention) for insert in script.inserts) for mention in named
    )


def has_inserts_for(script: Session, sinks: Sequence[Endpoint]) -> bool:
    """Tells whether the script has an INSERT for each sink that names a table."""
    named = [sink.mention for sink in sinks if sink.mention.naming not in ("none", "topic")]
    targets = [insert.target for insert in script.inserts]
    has_placeholder = any({"$", "{"} & {*str(target)} for target in targets)
    return len(named) <= len(targets) and (
        has_placeholder or all(any(_is_named(t, mention) for t in targets) for mention in named)
    )


def may_write(sinks: Sequence[Endpoint], path: TablePath) -> bool:
    return any(sink.mention.naming == "none" or _is_named(path, sink.mention) for sink in sinks)


def _distinct(inserts: Sequence[Insert]) -> list[Insert]:
    """Keeps the first INSERT into each table, since Flink 2 gives them one sink."""
    first: dict[object, Insert] = {}
    for insert in inserts:
        first.setdefault((insert.target, *sorted(insert.hints.items())), insert)
    return list(first.values())


def resolve(
    run: JobRun, sinks: Sequence[Endpoint], trace: Trace, tables: Tables, known: Known
) -> list[Endpoint]:
    """Resolves the sinks. Returns them, with any table written by a sink that stays unknown."""
    listed = _in_job_name(run.name, sinks, tables)
    free = _with_hints(listed, tables.script.inserts) if listed else list(tables.script.inserts)
    if len(_distinct(free)) == len(sinks):
        free = _distinct(free)
    waiting = sorted(sinks, key=lambda sink: len(_earlier(sink, trace)))

    def fits(sink: Endpoint, target: Insert) -> bool:
        return _fits(sink, trace.rows[sink.operator or 0], target, tables)

    def pair(sink: Endpoint, target: Insert) -> None:
        waiting.remove(sink)
        free.remove(target)
        if not sink.hints and _hints_disagree(target, sinks, tables):
            sink.problem = UnknownDataset("the job's SQL files insert into it with different hints")
            return
        sink.hints = target.hints | sink.hints
        sink.resolve(target.target, tables)

    # A sink without a name may belong to the DataStream part of the job, or to another script.
    has_streams = any(operator_names.is_stream_conversion(op.text) for op in run.operators)
    complete = len(free) == len(sinks) or (bool(listed) and not has_streams)
    before = None
    while len(waiting) != before:  # Each pair leaves fewer options for the others.
        before = len(waiting)
        for sink in list(waiting):
            options = [target for target in free if fits(sink, target)]
            named = sink.mention.naming != "none"
            if (named or complete) and len({option.target for option in options}) == 1:
                pair(sink, options[0])
    in_order = list(zip(waiting, free, strict=False))
    ordered = all(_in_order(a, b, trace) for a, b in itertools.combinations(waiting, 2))
    if complete and ordered and len(waiting) == len(free) and all(fits(*both) for both in in_order):
        for sink, target in in_order:
            pair(sink, target)

    for sink in waiting:
        naming, name, platform = sink.mention
        if naming == "suffix" and (platform == "paimon" or "." not in name):
            with sink.recording_problem():
                sink.resolve(_only_table_named(run, sink.mention, tables, known), tables)
        else:
            sink.resolve_by_name(tables)
        row = trace.rows[sink.operator or 0]
        if sink.mention.naming == "suffix" and not table_rows.accepts(sink.table, row):
            sink.problem = UnknownDataset(
                f"the only table of that name, {sink.path}, has other columns"
            )
            sink.path, sink.table, sink.datasets = None, None, []
    if not listed:
        return list(sinks)
    unplaced = []
    for target in free:
        if all(sink.path != target.target for sink in sinks):
            unplaced.append(Endpoint(None, Mention("path"), str(target.target), target.hints))
            unplaced[-1].resolve(target.target, tables)
    return [*sinks, *unplaced]


def _only_table_named(run: JobRun, mention: Mention, tables: Tables, known: Known) -> TablePath:
    """Finds the table of a sink that gives only its last name. Raises ShortName.

    That the gateway sees one table of that name is not enough, since it sees no temporary table.
    """
    fits = tables.ending_in(mention.name)

    def is_vouched_for(path: TablePath) -> bool:
        if known.sinks_in:
            return bool({path.catalog, f"{path.catalog}.{path.database}"} & {*known.sinks_in})
        is_of_its_platform = mention.platform and tables.platform(path.catalog) == mention.platform
        return path in tables.script.tables or bool(is_of_its_platform)

    options = list(filter(is_vouched_for, fits))
    if run.properties.get("job_type") != "BATCH":  # Only a batch job rewrites what it reads.
        options = [path for path in options if path not in known.read]
    if len(options) != 1:
        raise ShortName(mention.name, fits)
    return options[0]


def _is_named(path: TablePath, mention: Mention) -> bool:
    if mention.naming == "parts":
        return ", ".join(path) == mention.name
    return ends_in(path, mention.name)


def _hints_disagree(target: Insert, sinks: Sequence[Endpoint], tables: Tables) -> bool:
    """Tells whether files that serve several jobs insert into this table with different hints."""
    inserts = tables.script.inserts
    rivals = (other for other in inserts if other.target == target.target)
    return len(inserts) > len(sinks) and any(other.hints != target.hints for other in rivals)


def _earlier(sink: Endpoint, trace: Trace) -> Collection[int]:
    return trace.wirings.earlier_sinks.get(sink.operator or 0, ())


def _in_order(first: Endpoint, second: Endpoint, trace: Trace) -> bool:
    """Tells whether the first sink's statement comes first, or the two write the same rows."""
    same_rows = trace.rows[first.operator or 0] == trace.rows[second.operator or 0]
    return same_rows or first.operator in _earlier(second, trace)


def _fits(sink: Endpoint, row: Row, target: Insert, tables: Tables) -> bool:
    naming, _, platform = sink.mention
    path = target.target
    if naming != "none":
        return _is_named(path, sink.mention)
    try:
        table = tables.definition(path)
    except UnknownDataset:
        return True
    connector = table.options.get("connector") if table else None
    if connector and (platform == "files") != (connector in ("filesystem", "hive")):
        return False
    return table_rows.accepts(table, row)


def _in_job_name(job_name: str, sinks: Sequence[Endpoint], tables: Tables) -> list[Insert]:
    if refreshed := _REFRESH_JOB.fullmatch(job_name):
        return [Insert(TablePath(*(part.replace("``", "`") for part in refreshed.groups())), {})]
    if not job_name.startswith(operator_names.DEFAULT_NAME):
        return []
    names: list[str] = []
    for piece in job_name.removeprefix(operator_names.DEFAULT_NAME).split(","):
        if names and piece.count(".") < 2 and not piece.startswith("*"):
            names[-1] += f",{piece}"
        else:
            names.append(piece)
    found = []
    for name in names:
        with contextlib.suppress(UnknownDataset):
            path = tables.path(_without_repeat_suffix(name, names, sinks, tables))
            found.append(Insert(path, {}))
    return found if len(found) == len(names) else []


def _without_repeat_suffix(
    name: str, names: list[str], sinks: Sequence[Endpoint], tables: Tables
) -> str:
    """Strips the count from `t_1` and `t_2` if they are one table that is written twice."""
    stem = re.sub(r"_\d+$", "", name)
    if stem == name or not {f"{stem}_1", f"{stem}_2"} <= set(names):
        return name
    mentioned = [f".{sink.mention.name}" for sink in sinks if sink.mention.name]
    for reading in (name, stem):
        if f".{reading}".endswith(tuple(mentioned)):
            return reading
    for reading in (name, stem):
        if tables.definition(tables.path(reading)):
            return reading
    raise UnknownDataset("it may be a count or a part of the name")


def _with_hints(listed: list[Insert], inserts: Sequence[Insert]) -> list[Insert]:
    """Adds the hints from the SQL files, since most sinks do not show theirs."""
    rest = list(inserts)
    found = []
    for target in listed:
        position = next((i for i, own in enumerate(rest) if own.target == target.target), None)
        found.append(target if position is None else rest.pop(position))
    return found
