"""Holds a rule for each kind of operator, which says how it changes a row's lineage.

A rule is given the operator's text and its inputs. It yields every reading that the text allows.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from metadata_assets.sources.flink.columns import (
    constants,
    expressions,
    grouping,
    joins,
    rows,
    stale_names,
)
from metadata_assets.sources.flink.columns.rows import OPAQUE, Constant, Field, Origin, Origins, Row
from metadata_assets.sources.flink.columns.scope import Operation, Scope


def unchanged(operation: Operation) -> Iterator[Row]:
    row, scope = operation.inputs[0], operation.scope()
    keys = scope.keys(*map(operation.value, ("key", "partitionKeys", "orderKey", "orderBy")))
    # These must be there, but they are no keys.
    scope.select(operation.value("rowtime"))
    if hashed := re.match(r"(?:.*\[)?hash\[(.*?)\]", operation.value("distribution"), re.DOTALL):
        scope.select(hashed[1])
    if "Deduplicate(" in operation.text:
        times = [f.origins for f in row.fields if any(origin.is_time for origin in f.origins)]
        if operation.value("order") == "ROWTIME" and len(times) == 1:  # It is not named.
            keys |= scope.add_keys(times[0])
        scope.constants.add(Constant("1", constants.ROW_NUMBER, keys))
    yield scope.row(row.fields, row.exact)._replace(after=row.after)


def _relisted(operation: Operation) -> Iterator[Row]:
    key = "union" if operation.text.startswith("Union") else "fields"
    yield rows.listed_as(operation.inputs[0], operation.names(key))


def _calc(operation: Operation) -> Iterator[Row]:
    scope = operation.scope()
    items = scope.items(operation.value("select"))
    values = [*(item.value for item in items), *scope.conditions(operation.value("where"))]
    mentioned = {name for value in values for name in value.names()}
    for row in stale_names.as_a_calc_sees(operation.inputs[0], mentioned):
        scope = operation.scope(row)
        scope.filter(operation.value("where"))
        fields = [
            constants.traced(scope.field(name, item.value), item.value, scope.constants)
            for item in items
            for name in item.names
        ]
        yield scope.row(fields)


def _aggregate_scope(operation: Operation) -> Scope:
    scope = operation.scope()
    scope.keys(operation.value("groupBy"))
    if "Final_" in operation.text or "Partial_" in operation.text:
        # Batch plans put the phase in front of a key that they rename, as they do for a function.
        for phase in ("Final_", "Partial_"):
            scope.fields = {phase + f.name: f for f in operation.inputs[0].fields} | scope.fields
    return scope


def _aggregate(operation: Operation) -> Iterator[Row]:
    scope = _aggregate_scope(operation)
    yield scope.row(scope.select(operation.value("select")))


def _window_aggregate(operation: Operation) -> Iterator[Row]:
    scope = _aggregate_scope(operation)
    # A window in processing time names a column that its input need not list.
    by_the_clock = "proctime('w$)" in operation.text and "rowtime('w$)" not in operation.text
    time = frozenset[Origin]() if by_the_clock else operation.window_time(scope)
    scope.fields["$window"] = Field("$window", time)
    select = re.sub(r"\b\w++\('w\$\)", "$window", operation.value("select"))
    # A count that Flink adds for itself is printed, but has no column. The names then slip by one.
    select = re.sub(r"COUNT\w*\([^()]*\)(?= AS window_start, \$window AS)", "$window", select)
    fields = scope.select(select)
    # In batch the bounds are listed apart, and the first phase passes the time on unlisted.
    is_legacy = "GroupWindow(" in operation.text
    bounds = operation.names("properties")
    if operation.text.startswith("Local"):
        bounds += operation.window_columns() if is_legacy else []
    listed = {field.name for field in fields}
    fields += [Field(name, time) for name in bounds if name not in listed]
    yield scope.row(fields if is_legacy else stale_names.of_windows(fields))


def _window_function(operation: Operation) -> Iterator[Row]:
    row, scope = operation.inputs[0], operation.scope()
    time = operation.window_time(scope)
    added = [Field(f"window_{bound}", time) for bound in ("start", "end", "time")]
    yield scope.row([*row.fields, *added], row.exact)


def _over(operation: Operation) -> Iterator[Row]:
    row, scope = operation.inputs[0], operation.scope()
    keys = scope.keys(operation.value("partitionBy"), operation.value("orderBy"))
    # Batch plans define the aggregates in `window#0=[SUM(a) AS w0$o0 ROWS BETWEEN ...]`.
    windows = [operation.value(key) for key in re.findall(r"[ (](window#\d+)=\[", operation.text)]
    frame = r" (?:ROWS|RANGE?) (?:BETWEEN|UNBOUNDED|CURRENT|\d).*"
    defined = [field for text in windows for field in scope.select(re.sub(frame, "", text))]
    if windows:
        names = operation.names("select")
        kept = rows.listed_as(row, names[: max(len(names) - len(defined), 0)])
        scope.fits &= kept.fits
        passed = list(kept.fields)
    else:
        items = scope.items(operation.value("select"))
        fields = [scope.field(item.names[0], item.value) for item in items]
        width = sum(item.value.kind == "name" for item in items)
        passed, defined = fields[:width], fields[width:]
    scope.add_keys(rows.combined(field.origins for field in defined))
    added = [Field(field.name, field.origins | keys) for field in defined]
    yield scope.row(passed + added)._replace(after="batch over" if windows else "")


def _appending(operation: Operation, scope: Scope, names: list[str], added: Origins) -> Row:
    """Returns the input's fields, and then those that the operator adds."""
    row = operation.inputs[0]
    width = len(row.fields)
    if not row.exact:
        known = set(row.names)
        width = next((i for i, name in enumerate(names) if name not in known), len(names))
        added = added if row.fields else rows.NOT_SHOWN
    kept = rows.listed_as(row, names[:width])
    scope.fits &= kept.fits
    return scope.row([*kept.fields, *(Field(name, added) for name in names[width:])])


def _rank(operation: Operation) -> Iterator[Row]:
    scope = operation.scope()
    keys = scope.keys(operation.value("partitionBy"), operation.value("orderBy"))
    keys |= operation.window_time(scope)
    if operation.value("rankRange") == "rankStart=1, rankEnd=1":
        scope.constants.add(Constant("1", constants.ROW_NUMBER, keys))
    names = operation.names("select")
    scope.fits &= not operation.inputs[0].exact or len(names) <= len(operation.inputs[0].fields) + 1
    yield _appending(operation, scope, names, keys)


def _correlate(operation: Operation) -> Iterator[Row]:
    scope = operation.scope()
    # The arguments decide how many rows there are, even if no result is selected.
    arguments = scope.keys(operation.value("invocation"))
    yield _appending(operation, scope, operation.names("select", ","), arguments)


def _expand(operation: Operation) -> Iterator[Row]:
    scope = operation.scope()
    texts = operation.value("projects")[1:-1].split("}, {")
    merged = rows.union([Row(tuple(scope.select(text))) for text in texts])
    projections = [scope.items(text) for text in texts]
    if any(len(items) != len(merged.fields) for items in projections):
        raise expressions.UnreadableError
    fields = [
        field._replace(grouping=same.grouping)
        for field, same in zip(merged.fields, scope.select(texts[0]), strict=True)
    ]
    yield scope.row(grouping.of_expand(projections, fields))


def _match(operation: Operation) -> Iterator[Row]:
    scope = operation.scope()
    variables = re.findall(r"'([^']+)'", operation.value("pattern") + operation.value("subset"))
    prefix = rf"(?<![\w$.])(?:{'|'.join(map(re.escape, ['*', *variables]))})\."
    scope.keys(operation.value("partitionBy"), operation.value("orderBy"))
    # The conditions refer to columns by position, as in `{A=>(LAST(A.$1, 0), 0)}`.
    scope.keys(", ".join(re.findall(r"\.(\$\d+)", operation.value("define"))))
    measures = scope.select(re.sub(prefix, "", operation.value("measures")))
    yield scope.row(scope.select(operation.value("partitionBy")) + measures)


def _process_table_function(operation: Operation) -> Iterator[Row]:
    """Flink's own changelog functions pass their input's columns on, and add or drop `op`."""
    scope = operation.scope()
    is_built_in = operation.value("invocation").startswith(("TO_CHANGELOG(", "FROM_CHANGELOG("))
    names = operation.names("select", ",")
    added = [name for name in names if name not in scope.fields]
    # After a clash of names, it is not shown which of the two is the input's.
    clashes = any(re.fullmatch(r".*\d", name) and name[:-1] in names for name in added)
    if not is_built_in or len(added) > 1 or clashes or not operation.inputs[0].exact:
        yield scope.row(Field(name, rows.NOT_SHOWN) for name in names)
    else:
        yield scope.row(
            Field(name) if name in added else Field(name, scope.named(name)) for name in names
        )


def _values(operation: Operation) -> Iterator[Row]:
    # A streaming plan lists the names only with their types, as in `RecordType(INTEGER id)`.
    typed = re.sub(r"\([^()]*\)", "", operation.value("type").removeprefix("RecordType(")[:-1])
    names = operation.names("values") or [
        part.split()[-1] for part in typed.split(", ") if part.strip()
    ]
    yield Row(tuple(map(Field, names))) if names else OPAQUE


class Rule(NamedTuple):
    """Ties kinds of operator to the function that reads their output row."""

    kinds: str
    """A pattern for the whole of an operator's kind."""
    read: Callable[[Operation], Iterator[Row]]
    inputs: int | None = 1
    """The number of inputs, or None if each edge is an input of its own."""


RULES = [
    Rule(r"\w*LookupJoin", joins.lookup),
    Rule(r"MultiJoin", joins.multiple, None),
    Rule(r"\w*Join", joins.binary, 2),
    Rule(r"\w*Calc", _calc),
    Rule(r"\w*OverAggregate", _over),
    Rule(r"\w*Window\w*Aggregate", _window_aggregate),
    Rule(r"\w*Aggregate", _aggregate),
    Rule(r"WindowTableFunction", _window_function),
    Rule(r"\w*Rank", _rank),
    Rule(r"\w*Correlate", _correlate),
    Rule(r"Expand", _expand),
    Rule(r"Match", _match),
    Rule(r"ProcessTableFunction", _process_table_function),
    Rule(r"Values", _values, 0),
    Rule(r"Union|Port", _relisted),
    Rule(
        r"(?:Watermark|MiniBatch)Assigner|(?:Window)?Deduplicate|(?:Temporal)?Sort|(?:Sort)?Limit"
        r"|(?:Constraint|NotNull|Length)Enforcer|SinkMaterializer|SinkConversion|RowKindSetter"
        r"|StreamRecordTimestampInserter|ChangelogNormalize|DropUpdateBefore|Exchange",
        unchanged,
    ),
]


def rule_for(text: str) -> Rule | None:
    """Finds an operator's rule, or None if its kind is unknown or its text lacks a description."""
    kind = re.match(r"[A-Za-z]*", text)
    rule = _rule_of_kind(kind[0] if kind else "")
    return rule if rule and (rule.read is unchanged or "=[" in text) else None


@lru_cache(maxsize=256)
def _rule_of_kind(kind: str) -> Rule | None:
    return next((rule for rule in RULES if re.fullmatch(rule.kinds, kind)), None)
