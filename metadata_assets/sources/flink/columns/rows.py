"""What each kind of operator does to a row, as far as lineage is concerned.

A rule is given the operator's text and its inputs. It yields every reading that the text allows.
"""

import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from metadata_assets.sources.flink.columns import expressions, over_names
from metadata_assets.sources.flink.plan.descriptions import attribute

Origin = tuple[int, str]
"""The operator that read a column from a table, and the column's name."""
LOST: Origin = (-1, "")
"""Among a column's origins, it says that there are more than we could find."""
_LOST = frozenset({LOST})
MAX_CUTS = 500
"""The widest join in which the end of a left side of unknown width is looked for."""


class Field(NamedTuple):
    name: str
    origins: frozenset[Origin]


class Row(NamedTuple):
    columns: Sequence[Field] = ()
    exact: bool = True
    """False where the real row may hold only some of these columns, in any order."""
    misfits: int = 0
    """How often this reading contradicts the operator's text."""
    from_batch_over: bool = False

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]


OPAQUE = Row(exact=False)


class OperatorInput(NamedTuple):
    text: str
    inputs: Sequence[Row]
    vocabulary: Collection[str]
    """The column names of the job's tables that could be mistaken for syntax."""

    def value(self, key: str) -> str:
        return attribute(self.text, key) or ""

    def scope(self) -> set[str]:
        return {*self.vocabulary, *(name for row in self.inputs for name in row.names)}


class _Scope:
    """Looks up the names in expressions, and counts those it lacks."""

    def __init__(self, row: Row, vocabulary: Collection[str]) -> None:
        self.origins = dict(row.columns)
        if row.exact:
            by_position = {f"${i}": column.origins for i, column in enumerate(row.columns)}
            self.origins = by_position | self.origins
        self.known = {*self.origins, *vocabulary}
        self.misfits = 0

    def of(self, names: Iterable[str]) -> frozenset[Origin]:
        found = [self.origins.get(name) for name in names]
        self.misfits += found.count(None)
        return frozenset().union(*(_LOST if origins is None else origins for origins in found))

    def mentioned(self, text: str) -> frozenset[Origin]:
        return self.of(name for name in expressions.reads(text, self.known) if name in self.origins)

    def columns(self, items: Iterable[expressions.Item]) -> list[Field]:
        return [Field(name, self.of(item.reads)) for item in items for name in item.names]

    def select(self, text: str) -> list[Field]:
        return self.columns(expressions.items(text, self.known))

    def row(self, columns: Sequence[Field]) -> Row:
        return Row(columns, misfits=self.misfits)


def lost(names: Iterable[str]) -> list[Field]:
    return [Field(name, _LOST) for name in names]


def renamed(row: Row, names: Sequence[str]) -> Row:
    """The row under the names that a consumer lists for it. A clash there adds digits to one."""
    if row.exact and len(names) == len(row.columns):
        misfits = sum(not new.startswith(old) for new, old in zip(names, row.names, strict=True))
        return Row(
            [c._replace(name=n) for n, c in zip(names, row.columns, strict=True)], True, misfits
        )
    if row.exact:
        return Row(lost(names), misfits=len(names) + len(row.columns))
    left = dict(row.columns)
    columns = []
    for name in names:
        old = next((n for n in (name, name[:-1] if name[-1:].isdigit() else "") if n in left), None)
        columns.append(Field(name, _LOST if old is None else left.pop(old)))
    return Row(columns, misfits=sum(c.origins == _LOST for c in columns) if row.columns else 0)


def union(rows: Sequence[Row]) -> Row:
    """Merges by position, under the first row's names."""
    if len(rows) == 1:
        return rows[0]
    exact = [row for row in rows if row.exact]
    if not exact:
        return OPAQUE
    width = len(exact[0].columns)
    fitting = [row for row in exact if len(row.columns) == width]
    missing = _LOST if len(fitting) < len(rows) else frozenset()
    columns = [
        Field(same[0].name, missing.union(*(column.origins for column in same)))
        for same in zip(*(row.columns for row in fitting), strict=True)
    ]
    return Row(columns, misfits=len(exact) - len(fitting))


def _unchanged(step: OperatorInput) -> Iterator[Row]:
    row = step.inputs[0]
    scope = _Scope(row, step.vocabulary)
    for key in ("key", "orderBy", "rowtime") if row.columns else ():
        scope.of(expressions.reads(step.value(key), scope.known))
    yield row._replace(misfits=scope.misfits)


def _select(step: OperatorInput) -> Iterator[Row]:
    scope = _Scope(step.inputs[0], step.vocabulary)
    yield scope.row(scope.select(step.value("select")))


def _calc(step: OperatorInput) -> Iterator[Row]:
    row = step.inputs[0]
    unreadable = ["" if "$o" in name else name for name in row.names]
    for names in list(over_names.true_names(row.names, row.from_batch_over)) or [unreadable]:
        columns = [c._replace(name=name) for c, name in zip(row.columns, names, strict=True)]
        yield from _select(step._replace(inputs=[Row(columns, row.exact)]))


def _window_time(step: OperatorInput, scope: _Scope) -> frozenset[Origin]:
    window = step.text.partition("window=[")[2]
    columns = re.findall(r"(?:time_col|win_start|win_end|slice_end)=\[(.*?)\][,)]", window)
    return scope.of(columns or re.findall(r"GroupWindow\('[^,]*, (.*?), \d", window))


def _window_aggregate(step: OperatorInput) -> Iterator[Row]:
    scope = _Scope(step.inputs[0], step.vocabulary)
    time = scope.origins["$window"] = _window_time(step, scope)
    columns = scope.select(re.sub(r"\b\w++\('[\w$]+\)", "$window", step.value("select")))
    # In batch the bounds are listed apart, and the first phase hands on the time unannounced.
    bounds = expressions.names(step.value("properties"), ())
    if step.text.startswith("Local"):
        bounds += re.findall(r"GroupWindow\('[^,]*, (.*?), \d", step.text)
    listed = {column.name for column in columns}
    yield scope.row(columns + [Field(name, time) for name in bounds if name not in listed])


def _window_function(step: OperatorInput) -> Iterator[Row]:
    row = step.inputs[0]
    scope = _Scope(row, step.vocabulary)
    time = _window_time(step, scope)
    added = [Field(f"window_{bound}", time) for bound in ("start", "end", "time")]
    yield Row([*row.columns, *added], row.exact, scope.misfits)


def _keys(step: OperatorInput, scope: _Scope) -> frozenset[Origin]:
    return scope.mentioned(step.value("partitionBy")) | scope.mentioned(step.value("orderBy"))


def _over(step: OperatorInput) -> Iterator[Row]:
    scope = _Scope(step.inputs[0], step.vocabulary)
    keys, passed = _keys(step, scope), set(scope.origins)
    # Batch plans define the aggregates in `window#0=[SUM(a) AS w0$o0 ROWS BETWEEN ...]`.
    for key in re.findall(r", (window#\d+)=\[", step.text):
        calls = re.sub(r" (?:ROWS|RANGE?) (?:BETWEEN|UNBOUNDED|CURRENT|\d).*", "", step.value(key))
        scope.origins |= {c.name: c.origins for c in scope.select(calls)}
    columns = scope.select(step.value("select"))
    columns = [c if c.name in passed else Field(c.name, c.origins | keys) for c in columns]
    yield scope.row(columns)._replace(from_batch_over="window#0=" in step.text)


def _appending(row: Row, names: list[str], added: frozenset[Origin]) -> Row:
    known = set(row.names)
    width = (
        len(row.columns)
        if row.exact
        else next((i for i, n in enumerate(names) if n not in known), len(names))
    )
    kept = renamed(row, names[:width])
    new = (
        lost(names[width:])
        if not row.columns and not row.exact
        else [Field(n, added) for n in names[width:]]
    )
    return kept._replace(columns=[*kept.columns, *new])


def _rank(step: OperatorInput) -> Iterator[Row]:
    row = step.inputs[0]
    scope = _Scope(row, step.vocabulary)
    keys = _keys(step, scope) | _window_time(step, scope)
    yield _appending(row, expressions.names(step.value("select"), scope.known), keys)


def _correlate(step: OperatorInput) -> Iterator[Row]:
    row = step.inputs[0]
    scope = _Scope(row, step.vocabulary)
    names = expressions.names(step.value("select"), scope.known, separator=",")
    yield _appending(row, names, scope.mentioned(step.value("invocation")))


def _expand(step: OperatorInput) -> Iterator[Row]:
    scope = _Scope(step.inputs[0], step.vocabulary)
    projections = step.value("projects")[1:-1].split("}, {")
    yield scope.row(union([Row(scope.select(text)) for text in projections]).columns)


def _match(step: OperatorInput) -> Iterator[Row]:
    scope = _Scope(step.inputs[0], step.vocabulary)
    variables = re.findall(r"'([^']+)'", step.value("pattern"))
    prefix = rf"(?<![\w$.])(?:{'|'.join(map(re.escape, ['*', *variables]))})\."
    measures = scope.select(re.sub(prefix, "", step.value("measures")))
    yield scope.row(scope.select(step.value("partitionBy")) + measures)


def _cuts(left: Row, width: int) -> Iterable[int]:
    if left.exact:
        return [len(left.columns)]
    return range(width + 1) if width <= MAX_CUTS else ()


def _beside(left: Row, right: Row) -> Row:
    return Row([*left.columns, *right.columns], misfits=left.misfits + right.misfits)


def _join(step: OperatorInput) -> Iterator[Row]:
    left, right = step.inputs
    names = expressions.names(step.value("select"), step.scope())
    if re.search("Semi|Anti", step.value("joinType")):
        yield renamed(left, names)
        return
    for cut in _cuts(left, len(names)):
        yield _beside(renamed(left, names[:cut]), renamed(right, names[cut:]))


def _lookup(step: OperatorInput) -> Iterator[Row]:
    """The second input is the table. A clash of names is shown renamed only in a plain lookup."""
    left, table = step.inputs
    items = expressions.items(step.value("select"), step.scope())
    for cut in _cuts(left, len(items)):
        kept = renamed(left, [item.names[0] for item in items[:cut]])
        scope, taken = _Scope(table, step.vocabulary), set(kept.names)
        clashes = {_unique(name, taken): origins for name, origins in table.columns}
        scope.origins = clashes | scope.origins
        added: list[Field] = []
        for name, origins in scope.columns(items[cut:]):
            added.append(Field(_unique(name, taken), origins))
            taken.add(added[-1].name)
        yield _beside(kept, scope.row(added))


def _unique(name: str, taken: Collection[str]) -> str:
    numbered = (f"{name}{count}" for count in itertools.count())
    return next(free for free in itertools.chain([name], numbered) if free not in taken)


def _multi_join(step: OperatorInput) -> Iterator[Row]:
    if all(row.exact for row in step.inputs):
        row = Row([column for row in step.inputs for column in row.columns])
        yield renamed(row, expressions.names(step.value("select"), step.scope(), separator=","))
    else:
        yield OPAQUE


def _values(step: OperatorInput) -> Iterator[Row]:
    yield Row(
        [Field(name, frozenset()) for name in expressions.names(step.value("values"), step.scope())]
    )


Rule = Callable[[OperatorInput], Iterator[Row]]
MANY = 3

# The first pattern that matches an operator's whole kind gives its rule and its number of inputs.
RULES: list[tuple[str, Rule, int]] = [
    (r"\w*LookupJoin", _lookup, 1),
    (r"MultiJoin", _multi_join, MANY),
    (r"\w*Join", _join, 2),
    (r"\w*Calc", _calc, 1),
    (r"\w*OverAggregate", _over, 1),
    (r"\w*Window\w*Aggregate", _window_aggregate, 1),
    (r"\w*Aggregate", _select, 1),
    (r"WindowTableFunction", _window_function, 1),
    (r"\w*Rank", _rank, 1),
    (r"\w*Correlate", _correlate, 1),
    (r"Expand", _expand, 1),
    (r"Match", _match, 1),
    (r"Values", _values, 0),
    (
        r"\w*(Assigner|Deduplicate|Sort|Limit|Enforcer|Materializer|Inserter|Sink)"
        r"|ChangelogNormalize|DropUpdateBefore|Exchange|Union",
        _unchanged,
        1,
    ),
]
