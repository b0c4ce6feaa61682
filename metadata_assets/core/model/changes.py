"""What a run changed, in the user's terms. The terminal, reports, Dagster and `plan` show it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, get_args

import msgspec

from metadata_assets.core import printable
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.impact import Dependent, Impact
from metadata_assets.core.model.urn import entity_type
from metadata_assets.core.redaction import redact_all

BreakingKind = Literal["dropped", "retyped", "gone"]
BREAKING_KINDS: tuple[BreakingKind, ...] = get_args(BreakingKind)
NAMED = 100
"""How many breaking changes of each kind a summary names. It counts them all."""

_COLUMNS_IN_SENTENCE = 3
_TABLE_PLATFORMS = """
    athena bigquery clickhouse cockroachdb databricks db2 delta-lake doris dremio druid duckdb glue
    hana hive iceberg mariadb mssql mysql oracle postgres presto redshift snowflake sqlite starrocks
    teradata trino unity-catalog vertica
    """
_DATASET_NOUNS = dict.fromkeys(_TABLE_PLATFORMS.split(), "table")
_DATASET_NOUNS |= {"kafka": "topic", "pulsar": "topic"}
_NOUNS = {"corpuser": "user", "corpGroup": "group", "dataJob": "job", "dataFlow": "flow"}
_DATASET_START = "urn:li:dataset:(urn:li:dataPlatform:"
_FIRST_NOUNS = ("table", "topic", "dataset")


@dataclass(frozen=True)
class BreakingChange:
    """An entity that is gone, or a column that was dropped or retyped."""

    kind: BreakingKind
    urn: str
    name: str
    """The entity's name."""
    column: str | None = None
    old_type: str | None = None
    new_type: str | None = None
    reach: Impact | None = None
    """What depended on it before the run. It is None where nobody looked."""

    @property
    def text(self) -> str:
        if self.column is None:
            return printable.line(f"`{self.name}` gone ({noun_of(self.urn)})")
        types = f" from {self.old_type} to {self.new_type}" if self.kind == "retyped" else ""
        return printable.line(f"`{self.name}.{self.column}` {self.kind}{types}")


@dataclass(frozen=True)
class Changes:
    """The net effect of a step, a run or a plan on its target."""

    entities: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    """By noun, such as `table`, how many were `added`, `changed` and `gone`."""
    columns_added: int = 0
    """Those of entities that were there already."""
    breaking_counts: Mapping[BreakingKind, int] = field(default_factory=dict)
    breaking: Sequence[BreakingChange] = ()
    """The first few of each kind."""

    def __bool__(self) -> bool:
        return bool(self.entities)

    @property
    def breaking_total(self) -> int:
        return sum(self.breaking_counts.values())

    @property
    def sentence(self) -> str:
        """Gives words such as "2 tables added, 1 gone; `orders.discount` dropped"."""
        nouns = sorted(self.entities, key=lambda noun: (noun not in _FIRST_NOUNS, noun))
        clauses = [_clause(noun, self.entities[noun]) for noun in nouns]
        clauses += [_clause("column", {"added": self.columns_added})]
        clauses += [self._columns("dropped"), self._columns("retyped")]
        return printable.line("; ".join(filter(None, clauses))) or "nothing"

    def _columns(self, kind: BreakingKind) -> str:
        count = self.breaking_counts.get(kind, 0)
        if count > _COLUMNS_IN_SENTENCE:
            return f"{counted(count, 'column')} {kind}"
        names = [f"`{_short(it.name)}.{it.column}`" for it in self.breaking if it.kind == kind]
        return f"{', '.join(names)} {kind}" if names else ""

    def breaking_lines(self, most: int = 3 * NAMED, dependents: int = 10) -> Iterator[str]:
        """Lists the breaking changes that reach most, each with its first dependents."""
        shown = sorted(self.breaking, key=lambda it: not (it.reach and it.reach.dependents))[:most]
        for change in shown:
            yield change.text
            if change.reach:
                yield from (f"  {line}" for line in _reach_lines(change.reach, dependents))
        if rest := self.breaking_total - len(shown):
            yield f"and {rest:,} more"

    def to_json(self) -> Json:
        """Gives the public form."""
        document: Json = redact_all({"summary": self.sentence} | msgspec.to_builtins(self))
        return document


@dataclass
class Touched:
    """What a step notes of its changes as it keeps them, so that a large load is not read again."""

    kept: int = 0
    """The number of changes, in all of the target's places."""
    created: Counter[str] = field(default_factory=Counter)
    """By noun, the entities that it created."""
    others: set[str] | None = field(default_factory=set)
    """The other entities that it changed. It is None if they are many, or if one was deleted."""


def total(parts: Iterable[Changes]) -> Changes:
    """Adds up the changes of several steps."""
    entities, kinds = dict[str, Counter[str]](), Counter[BreakingKind]()
    columns, breaking = 0, list[BreakingChange]()
    for part in parts:
        for noun, counts in part.entities.items():
            entities.setdefault(noun, Counter()).update(counts)
        kinds.update(part.breaking_counts)
        columns += part.columns_added
        breaking += part.breaking
    named = [[it for it in breaking if it.kind == kind][:NAMED] for kind in BREAKING_KINDS]
    return Changes(
        {noun: dict(counts) for noun, counts in entities.items()},
        columns,
        dict(kinds),
        [change for of_kind in named for change in of_kind],
    )


def noun_of(urn: str) -> str:
    """Says what people call an entity. A view counts as a table."""
    if urn.startswith(_DATASET_START):
        return _DATASET_NOUNS.get(urn[len(_DATASET_START) : urn.find(",")], "dataset")
    return _noun_of_type(entity_type(urn))


@lru_cache(maxsize=256)
def _noun_of_type(kind: str) -> str:
    return _NOUNS.get(kind) or re.sub("(?<=[a-z])(?=[A-Z])", " ", kind).lower() or "entity"


def counted(count: int, noun: str) -> str:
    if count != 1:
        noun = re.sub("(?<=[^aeiou])y$", "ie", noun) + ("es" if noun.endswith("s") else "s")
    return f"{count:,} {noun}"


def _clause(noun: str, counts: Mapping[str, int]) -> str:
    found = [(counts[verb], verb) for verb in ("added", "changed", "gone") if counts.get(verb)]
    first = [f"{counted(count, noun)} {verb}" for count, verb in found[:1]]
    return ", ".join([*first, *(f"{count:,} {verb}" for count, verb in found[1:])])


def _short(name: str) -> str:
    return name if "/" in name else name.rpartition(".")[2]


def _reach_lines(reach: Impact, most: int) -> Iterator[str]:
    """Dashboards come first, since that is where people see a break."""
    ordered = sorted(reach.dependents, key=lambda it: (it.may_depend, it.type != "dashboard"))
    yield from map(_dependent_line, ordered[:most])
    if rest := len(ordered[most:]):
        yield f"and {rest:,} more"
    if reach.cut_short:
        yield f"The look-up of what it reaches was cut short {printable.line(reach.cut_short)}."


def _dependent_line(dependent: Dependent) -> str:
    verb = "may reach" if dependent.may_depend else "reaches"
    owners = f"owned by {', '.join(dependent.owners)}" if dependent.owners else "with no owner"
    return printable.line(f"{verb} the {noun_of(dependent.urn)} `{dependent.name}`, {owners}")
