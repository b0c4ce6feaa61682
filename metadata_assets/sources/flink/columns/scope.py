"""What a rule works with: an operator's text, and the fields that the names in it stand for."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from metadata_assets.sources.flink.columns import constants, expressions, grouping, rows
from metadata_assets.sources.flink.columns.expressions import Expression, Item
from metadata_assets.sources.flink.columns.rows import Field, Origins, Row
from metadata_assets.sources.flink.plan.descriptions import attribute

_WINDOW_COLUMNS = re.compile(r"(?:time_col|win_start|win_end|slice_end)=\[(.*?)\][,)]")
_KEYWORD = re.compile(r"[A-Z_]+")
_NILADIC = re.compile(r"CURRENT_|LOCALTIME|PI$")
_GROUP_WINDOW_TIME = re.compile(r"GroupWindow\('[^,]*, (.*?), \d")
_MAYBE_COUNTED = rows.lost("Flink plans COUNT of a column that cannot be null as COUNT(*)")


def _counts_rows(value: Expression) -> bool:
    return value.kind == "call" and value.text in ("COUNT", "COUNT_RETRACT") and not value.names()


class Scope:
    """Looks up an operator's names among the fields of its input, and notes those that do not fit.

    It collects the keys and constants that the operator adds.
    """

    def __init__(self, row: Row, vocabulary: Collection[str]) -> None:
        self.fields = {field.name: field for field in row.fields}
        if row.exact:  # Some operators refer to a field by its position.
            self.fields = {f"${i}": field for i, field in enumerate(row.fields)} | self.fields
        self.fits = True
        self._input, self._vocabulary = row, vocabulary
        self._keys: Origins = frozenset()
        self.constants = set(row.constants)

    def items(self, text: str) -> tuple[Item, ...]:
        return expressions.items(text, {*self.fields, *self._vocabulary}) if text else ()

    def origins(self, value: Expression) -> Origins:
        found: list[Origins] = []
        has_sets = any(field.grouping for field in self.fields.values())
        pending = [value]
        while pending:
            part = pending.pop()
            if has_sets and (keys := self._grouping_keys(part)) is not None:
                found.append(keys)
            elif part.kind == "name":
                found.append(self.named(part.text))
            elif part.kind == "ambiguous":
                found.append(rows.AMBIGUOUS)
            elif self._input.has_required and _counts_rows(part):
                found.append(_MAYBE_COUNTED)
            else:
                pending += part.arguments
        return rows.combined(found)

    def named(self, name: str) -> Origins:
        if field := self.fields.get(name):
            return field.origins
        if not name:
            return rows.AMBIGUOUS
        if _KEYWORD.fullmatch(name) and name not in self._vocabulary:
            return frozenset()  # A keyword.
        return self._unknown()

    def _unknown(self) -> Origins:
        self.fits &= not self._input.exact and not self._input.fields
        return rows.NOT_SHOWN

    def _grouping_keys(self, value: Expression) -> Origins | None:
        names = set(value.names())
        field = self.fields.get(names.pop()) if len(names) == 1 else None
        return grouping.origins(value, field.grouping) if field and field.grouping else None

    def field(self, name: str, value: Expression) -> Field:
        if value.kind == "name" and (same := self.fields.get(value.text)):
            return same._replace(name=name, from_cast=False, alias="", namesake=None)
        if value.kind == "name" and value.text.isupper() and not _NILADIC.match(value.text):
            return Field(name, self._unknown())  # No keyword stands alone.
        if name.startswith("$g_"):  # The planner's own filter for one of several DISTINCTs.
            return Field(name, rows.combined(map(self.named, value.names())))
        return Field(name, self.origins(value))

    def select(self, text: str) -> list[Field]:
        return [self.field(name, item.value) for item in self.items(text) for name in item.names]

    def keys(self, *texts: str) -> Origins:
        """Adds and returns the columns that the operator filters, joins, groups or sorts on."""
        names = (name for text in texts for part in self.conditions(text) for name in part.names())
        return self.add_keys(rows.combined(map(self.named, names)))

    def conditions(self, text: str) -> list[Expression]:
        try:
            return [item.value for item in self.items(text)]
        except expressions.UnreadableError:
            self.constants.add(constants.HIDDEN)
            return [Expression("name", "")]

    def add_keys(self, origins: Origins) -> Origins:
        self._keys |= origins
        return origins

    def filter(self, text: str) -> None:
        self.keys(text)
        for condition in self.conditions(text):
            self.constants.update(constants.fixed_by(condition, self.origins))

    def row(self, fields: Iterable[Field], exact: bool = True) -> Row:
        return Row(tuple(fields), exact, self.fits, self._keys, frozenset(self.constants))


class Operation(NamedTuple):
    """An operator's text and its input rows, which a rule turns into its output row."""

    text: str
    inputs: Sequence[Row]
    vocabulary: Collection[str]
    """The column names of the job's tables that could be mistaken for syntax."""

    def value(self, key: str) -> str:
        return attribute(self.text, key) or ""

    def scope(self, row: Row | None = None) -> Scope:
        return Scope(self.inputs[0] if row is None else row, self.vocabulary)

    def names(self, key: str, separator: str = ", ") -> list[str]:
        known = {*self.vocabulary, *(name for row in self.inputs for name in row.names)}
        return expressions.names(self.value(key), known, separator)

    def window_columns(self, key: str = "window") -> list[str]:
        """Finds the time column or bounds in `window=[TUMBLE(time_col=[ts], size=[1 min])]`."""
        window = self.text.partition(f"{key}=[")[2].partition(")]")[0] + ")"
        return _WINDOW_COLUMNS.findall(window) or _GROUP_WINDOW_TIME.findall(window)

    def window_time(self, scope: Scope, key: str = "window") -> Origins:
        return scope.add_keys(rows.combined(map(scope.named, self.window_columns(key))))
