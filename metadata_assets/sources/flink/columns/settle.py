"""Settles from a job's SQL what its plan leaves open.

The plan is what runs, and a script may have been edited since. So a statement is believed only if
the plan contradicts it in no column. Otherwise only the links that both give are published.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from metadata_assets.sources.flink.columns.sql_queries import Result
from metadata_assets.sources.flink.columns.sql_values import Value, merged
from metadata_assets.sources.flink.snapshot import SourceColumn
from metadata_assets.sources.flink.tables.definitions import Insert, Table

DIFFERS = "the job's plan and its SQL differ"


class Traced(NamedTuple):
    """What the plan gives for a column of a sink."""

    links: frozenset[SourceColumn]
    doubt: str | None = None
    """Why it may have more links."""


class Stated(NamedTuple):
    """What a statement gives for a column of a sink."""

    links: frozenset[SourceColumn]
    may_fold: bool = False
    is_open: bool = False


class Statement(NamedTuple):
    """An INSERT that may be a sink's."""

    columns: Mapping[str, Stated]
    keys: frozenset[SourceColumn]
    fits_sources: bool
    """Whether it reads all that reaches the sink, and takes values only from the job's sources."""


def written(insert: Insert, result: Result, table: Table) -> Result:
    """Gives a query's result the columns of its table, or none if the widths differ."""
    if table.from_query:
        return result
    stored = [column.name for column in table.columns if not column.virtual]
    listed = insert.query.names if insert.query else ()
    names = [name for name in listed or stored if name not in insert.static]
    if len(names) != len(result.columns) or not set(names) <= set(stored):
        return result._replace(columns=[])
    values = dict(zip(names, (value for _, value in result.columns), strict=True))
    return result._replace(columns=[(name, values.get(name, Value())) for name in stored])


def together(results: Sequence[Result]) -> Result:
    """Returns the union of what several INSERTs write to one table."""
    rows = zip(*(result.columns for result in results), strict=False)
    return Result(
        [(same[0][0], merged(value for _, value in same)) for same in rows],
        frozenset().union(*(result.reads for result in results)),
        frozenset().union(*(result.keys for result in results)),
    )


def agrees(plan: Mapping[str, Traced], statement: Statement) -> bool:
    return statement.fits_sources and all(
        name in statement.columns and _agrees(traced, statement.columns[name], statement.keys)
        for name, traced in plan.items()
    )


def _agrees(traced: Traced, stated: Stated, keys: Collection[SourceColumn]) -> bool:
    if stated.is_open:
        return True
    # A filter may make a column constant, and the planner then computes with its value.
    explained = traced.doubt or stated.may_fold or (stated.links - traced.links).issubset(keys)
    return traced.links <= stated.links and bool(explained)


def settled(plan: Mapping[str, Traced], statements: Sequence[Statement]) -> dict[str, Traced]:
    """Completes the plan's columns where all these statements, which agree with it, are one."""
    found = dict(plan)
    for name in statements[0].columns:
        stated = {statement.columns.get(name) for statement in statements}
        if len(stated) == 1 and (only := stated.pop()) and not only.is_open:
            found[name] = Traced(only.links)
        elif name not in found:
            found[name] = Traced(frozenset(), "the plan does not show where it comes from")
    return found


def shared(plan: Mapping[str, Traced], statements: Sequence[Statement]) -> dict[str, Traced]:
    """Keeps the links that the plan has in common with one of these statements."""
    found = {}
    for name, traced in plan.items():
        stated = [s.columns[name].links for s in statements if name in s.columns]
        links = max((traced.links & links for links in stated), key=len, default=frozenset())
        found[name] = traced if traced.links in stated else Traced(links, DIFFERS)
    return found
