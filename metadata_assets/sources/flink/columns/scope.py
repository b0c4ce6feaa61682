"""Looks up the names in an operator's expressions among the fields of its input."""

from collections.abc import Collection, Iterable

from metadata_assets.sources.flink.columns import constants, expressions, grouping, rows
from metadata_assets.sources.flink.columns.expressions import Expression, Item
from metadata_assets.sources.flink.columns.rows import Constant, Field, Origins, Row


class Scope:
    """Collects the keys and constants that the operator adds, and notes names that do not fit."""

    def __init__(self, row: Row, vocabulary: Collection[str]) -> None:
        self.fields = {field.name: field for field in row.fields}
        if row.exact:  # Some operators refer to a field by its position.
            self.fields = {f"${i}": field for i, field in enumerate(row.fields)} | self.fields
        self.fits = True
        self._input, self._vocabulary = row, vocabulary
        self._keys: Origins = frozenset()
        self._constants: set[Constant] = set()

    @property
    def known_names(self) -> set[str]:
        return {*self.fields, *self._vocabulary}

    def items(self, text: str) -> tuple[Item, ...]:
        return expressions.items(text, self.known_names) if text else ()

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
            else:
                pending += part.arguments
        return rows.combined(found)

    def named(self, name: str) -> Origins:
        if field := self.fields.get(name):
            return field.origins
        if not name:
            return rows.AMBIGUOUS
        if name.isupper() and name.isascii() and "$" not in name and name not in self._vocabulary:
            return frozenset()  # A keyword.
        self.fits &= not self._input.exact and not self._input.fields
        return rows.NOT_SHOWN

    def _grouping_keys(self, value: Expression) -> Origins | None:
        names = set(value.names())
        field = self.fields.get(names.pop()) if len(names) == 1 else None
        return grouping.origins(value, field.grouping) if field and field.grouping else None

    def field(self, name: str, value: Expression) -> Field:
        if value.kind == "name" and (same := self.fields.get(value.text)):
            return same._replace(name=name, from_cast=False, alias="", namesake=None)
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
            self._constants.add(constants.HIDDEN)
            return [Expression("name", "")]

    def add_keys(self, origins: Origins) -> Origins:
        self._keys |= origins
        return origins

    def filter(self, text: str) -> None:
        self.keys(text)
        for condition in self.conditions(text):
            self._constants.update(constants.fixed_by(condition, self.origins))

    def add_constant(self, constant: Constant) -> None:
        self._constants.add(constant)

    @property
    def constants(self) -> frozenset[Constant]:
        return self._input.constants | self._constants

    def row(self, fields: Iterable[Field], exact: bool = True) -> Row:
        return Row(tuple(fields), exact, self.fits, self._keys, self.constants)
