"""Models what is known of the rows that an operator puts out."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple


class Origin(NamedTuple):
    """A column of a table. Without an operator, it marks that some origins were not found."""

    operator: int | None
    """The index of the operator that read the column."""
    name: str
    """The column's name, or why origins are missing."""
    is_time: bool = False


Origins = frozenset[Origin]


def lost(reason: str) -> Origins:
    return frozenset({Origin(None, reason)})


AMBIGUOUS = lost("the plan can be read in several ways")
NOT_SHOWN = lost("the plan does not show where it comes from")


class GroupingKey(NamedTuple):
    origins: Origins
    null_in: frozenset[int]
    """The ids of the grouping sets that leave it out."""


class GroupingSets(NamedTuple):
    ids: tuple[int, ...]
    keys: tuple[GroupingKey, ...]


class Field(NamedTuple):
    """One field of a row, with the table columns that its value comes from."""

    name: str
    origins: Origins = frozenset()
    grouping: GroupingSets | None = None
    """The grouping sets, on the column that holds the id of each row's set."""
    from_cast: bool = False
    """Whether only a CAST around a literal shows its origins. A union adds one to any literal."""
    alias: Literal["", "possible", "window bound", "shadowed"] = ""
    """Whether a Calc may call it by another name than this one. See `stale_names`."""
    namesake: str | None = None
    """The field of a join's right side that a Calc may mean by this one's name."""
    if_timestamp: Origins = frozenset()
    """The origins to use if the column that the field is written to is a timestamp."""


class Constant(NamedTuple):
    """A column that a filter fixed to one value. The planner then prints the value in its place."""

    value: str | None
    """The value, or None if the plan does not show it."""
    name: str
    origins: Origins


class Row(NamedTuple):
    """One reading of an operator's output: its fields, and what was filtered on the way."""

    fields: tuple[Field, ...] = ()
    exact: bool = True
    """Whether these are all its fields, in order. If not, it may hold only some, in any order."""
    fits: bool = True
    """Whether this reading agrees with the names and the widths in the operator's text."""
    keys: Origins = frozenset()
    """The columns that were filtered, joined, grouped or sorted on, here or upstream."""
    constants: frozenset[Constant] = frozenset()
    sources: frozenset[int] = frozenset()
    """The operators upstream that read a table or a topic."""
    after: Literal["", "scan", "batch over"] = ""
    """The operator that made it, where that tells more about its fields."""
    has_required: bool = False
    """Whether a table upstream has a column that cannot be null."""

    @property
    def names(self) -> list[str]:
        return [field.name for field in self.fields]

    def shape(self) -> "Row":
        """Drops what is known of the values, and keeps what a consumer's text can contradict."""
        fields = tuple(Field(f.name, alias=f.alias, namesake=f.namesake) for f in self.fields)
        return Row(fields, self.exact, after=self.after)

    def at_width(self, width: int) -> "Row":
        """Marks a scan's row as exact if it has its table's full width, and so keeps its order."""
        whole = not self.exact and self.after == "scan" and width == len(self.fields)
        return self._replace(exact=True) if whole else self


OPAQUE = Row(exact=False)
"""A row of which nothing is known."""


def combined(origins: Iterable[Origins]) -> Origins:
    return frozenset().union(*origins)


def unique_name(name: str, taken: Collection[str]) -> str:
    """Numbers a name that is taken, as the planner does: `id`, `id0`, `id1`."""
    numbered = (f"{name}{count}" for count in itertools.count())
    return next(free for free in itertools.chain([name], numbered) if free not in taken)


def listed_as(row: Row, names: Sequence[str], before: Collection[str] = ()) -> Row:
    """Renames the fields to the `names` that a consumer lists after the names in `before`."""
    if row.exact and len(names) != len(row.fields):
        return Row(tuple(Field(name, NOT_SHOWN) for name in names), fits=False)
    taken, fields, fits = set(before), [], True
    unused = {field.name: field for field in row.fields}
    for position, name in enumerate(names):
        if row.exact:
            fields.append(row.fields[position]._replace(name=name))
            fits &= unique_name(row.fields[position].name, taken) == name
        elif len(options := [old for old in unused if unique_name(old, taken) == name]) == 1:
            fields.append(unused.pop(options[0])._replace(name=name))
        else:
            fields.append(Field(name, AMBIGUOUS if options else NOT_SHOWN))
            fits &= bool(options) or not row.fields
        taken.add(name)
    return Row(tuple(fields), fits=fits)


def with_history(row: Row, inputs: Sequence[Row]) -> Row:
    """Returns the row with its inputs' keys, constants and sources added to its own."""
    return row._replace(
        fits=row.fits and all(other.fits for other in inputs),
        keys=row.keys.union(*(other.keys for other in inputs)),
        constants=row.constants.union(*(other.constants for other in inputs)),
        sources=row.sources.union(*(other.sources for other in inputs)),
        has_required=any(other.has_required for other in (row, *inputs)),
    )


def union(rows: Sequence[Row]) -> Row:
    """Merges rows by position, under the first row's names."""
    if len(rows) == 1:
        return rows[0]
    width = next((len(row.fields) for row in rows if row.exact), -1)
    first, *others = (row.at_width(width) for row in rows)
    if not first.exact:
        fields = tuple(Field(field.name, field.origins | NOT_SHOWN) for field in first.fields)
        return with_history(Row(fields, exact=False), rows)
    known = [first, *(row for row in others if row.exact and len(row.fields) == width)]
    missing = NOT_SHOWN if len(known) < len(rows) else frozenset()
    fields = tuple(
        Field(
            same[0].name,
            missing.union(*(AMBIGUOUS if field.from_cast else field.origins for field in same)),
            alias=same[0].alias and "possible",
        )
        for same in zip(*(row.fields for row in known), strict=True)
    )
    return with_history(Row(fields, fits=len(known) == 1 + sum(r.exact for r in others)), rows)


def agreed(readings: Sequence[Row]) -> Row:
    """Merges the readings of one row into what they all share."""
    first = readings[0]._replace(fits=True)
    if all(row._replace(fits=True) == first for row in readings):
        return first
    fields, keys = list[Field](), [set(row.keys) for row in readings]
    aligned = all(row.exact and len(row.fields) == len(first.fields) for row in readings)
    aligned |= all(row.names == first.names and not row.exact for row in readings)
    for same in zip(*(row.fields for row in readings), strict=True) if aligned else ():
        if len({field[1:] for field in same}) == 1:
            fields.append(same[0])
            continue
        shared = frozenset.intersection(*(field.origins for field in same))
        from_cast = any(field.from_cast for field in same)
        named = Field(same[0].name, alias=same[0].alias, namesake=same[0].namesake)
        fields.append(named._replace(origins=shared | AMBIGUOUS, from_cast=from_cast))
        # A column that every reading uses is read, although its link is not known.
        for used, field in zip(keys, same, strict=True):
            used |= field.origins - shared
    everywhere = frozenset.intersection(*(row.constants for row in readings))
    somewhere = frozenset().union(*(row.constants for row in readings)) - everywhere
    return Row(
        tuple(fields),
        aligned and first.exact,
        keys=frozenset(set.intersection(*keys)),
        constants=everywhere | {constant._replace(origins=AMBIGUOUS) for constant in somewhere},
        sources=frozenset.intersection(*(row.sources for row in readings)),
        after=first.after,
        has_required=any(row.has_required for row in readings),
    )
