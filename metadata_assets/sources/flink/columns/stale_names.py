"""Finds the names by which a Calc refers to its input, where the input prints other ones.

A Calc keeps the names that its input had when the Calc was made. Some planner rules replace the
input later, by one with the same columns under other names.
"""

import itertools
import re
from collections.abc import Collection, Iterator, Sequence

from metadata_assets.sources.flink.columns import rows
from metadata_assets.sources.flink.columns.rows import Field, Origins, Row

MAX_WINDOWS = 6

_BOUNDS = ("window_start", "window_end", "window_time")
_OVER_NAME = re.compile(r"w(\d{1,4})\$o(\d{1,4})")
_RENAMED = re.compile(r"w\d+\$o\d+_\d+")
_ALIAS_DROPPED = rows.lost("Flink dropped the aliases of a window's columns")
_OVER_ORDER = rows.lost("Flink may have reordered its OVER windows without renaming them")


def of_windows(fields: Sequence[Field]) -> list[Field]:
    """Marks a window aggregate's fields as possibly aliased, since it may drop their aliases."""
    return [f._replace(alias="window bound" if f.name in _BOUNDS else "possible") for f in fields]


def of_window_join(
    fields: Sequence[Field], left_width: int, right_bounds: Collection[int]
) -> list[Field]:
    """Marks the right side's bounds, whose names are ambiguous if the left's lost their aliases."""
    found = list(fields)
    if any(field.alias == "window bound" for field in fields[:left_width]):
        for i in right_bounds:
            if i < len(found) and not found[i].alias and not _is_renamed_bound(found[i].name):
                found[i] = found[i]._replace(alias="shadowed")
    return found


def with_namesakes(
    fields: Sequence[Field], left_width: int, right_names: Collection[str]
) -> list[Field]:
    """Links each left field that can have an alias to its namesake on the join's right side.

    The join prints the two as `id` and `id0`. If the left one had an alias, a Calc's `id` is the
    right one. Only a Calc that mentions `id0` shows that it had none.
    """
    found, names = list(fields), [field.name for field in fields]
    for position, field in enumerate(fields[:left_width]):
        if field.alias in ("possible", "window bound") and field.name in right_names:
            renamed = (
                name
                for i, name in enumerate(names[left_width:], left_width)
                if name.startswith(field.name) and name == rows.unique_name(field.name, names[:i])
            )
            found[position] = field._replace(namesake=next(renamed, None))
    return found


def _is_renamed_bound(name: str) -> bool:
    """Tells whether this is a bound's name after a clash with the left side, as `window_end0`."""
    return name.removesuffix("0") in _BOUNDS and name not in _BOUNDS


def as_a_calc_sees(row: Row, mentioned: Collection[str]) -> Iterator[Row]:
    """Yields the row under each list of names that a Calc with these mentions may be using."""
    if row.after != "batch over":
        yield _with_aliases(row, mentioned) if any(f.alias for f in row.fields) else row
        return
    found = list(_over_names(row.names))
    for names in found:
        pairs = zip(row.fields, names, strict=True)
        yield row._replace(fields=tuple(field._replace(name=name) for field, name in pairs))
    if not found:
        fields = (Field(f.name, _OVER_ORDER) if "$o" in f.name else f for f in row.fields)
        yield row._replace(fields=tuple(fields))


def _with_aliases(row: Row, mentioned: Collection[str]) -> Row:
    """Adds a field for each unknown name, which may be the alias of any unmentioned field."""
    left_time = next((f.origins for f in row.fields if f.alias == "window bound"), frozenset())
    unknown = set(mentioned) - set(row.names)
    unmentioned = {f.name: f.origins for f in row.fields if f.name not in mentioned}
    contested = {f.name: unmentioned[f.namesake] for f in row.fields if f.namesake in unmentioned}
    fields = []
    for field in row.fields:
        if field.name in contested:
            fields.append(_one_of(field.name, [field.origins, contested[field.name]]))
        elif field.alias != "shadowed":
            fields.append(field)
        elif (renamed := f"{field.name}0") in unknown:  # It clashed with the left side's alias.
            fields += [Field(field.name, left_time), Field(renamed, field.origins)]
            unknown.remove(renamed)
        else:
            fields.append(_one_of(field.name, [field.origins, left_time]))
    taken = set(mentioned) - contested.keys()
    free = [field for field in row.fields if field.alias and field.name not in taken]
    for name in sorted(unknown) if free else ():
        field = _one_of(name, [option.origins for option in free])
        times = {option.origins for option in free if _may_be_a_time(option)}
        fields.append(field._replace(if_timestamp=times.pop()) if len(times) == 1 else field)
    return row._replace(fields=tuple(fields))


def _may_be_a_time(field: Field) -> bool:
    return field.alias != "possible" or any(origin.is_time for origin in field.origins)


def _one_of(name: str, options: Sequence[Origins]) -> Field:
    shared = frozenset.intersection(*options)
    return Field(name, shared if len(set(options)) == 1 else shared | _ALIAS_DROPPED)


def _over_names(printed: Sequence[str]) -> Iterator[list[str]]:
    """Yields every list of names that a Calc may be using for the result of batch OVER windows.

    The planner calls a query's OVER aggregates `w0$o0`, `w0$o1`, `w1$o0` and so on, and then
    reorders the windows to save sorts. The operators print each aggregate under the name that has
    taken its old position. So what is printed is the reordering applied twice, and that can have
    more than one explanation.
    """
    if any(_RENAMED.fullmatch(name) for name in printed):
        return  # The Calc calls two columns by one name.
    places = [i for i, name in enumerate(printed) if _OVER_NAME.fullmatch(name)]
    shown = [printed[i] for i in places]
    original = sorted(shown, key=lambda name: [int(n) for n in re.findall(r"\d+", name)])
    windows = [list(group) for _, group in itertools.groupby(original, lambda n: n.split("$")[0])]
    if len(windows) > MAX_WINDOWS:
        return
    position = {name: i for i, name in enumerate(original)}
    for order in itertools.permutations(windows):
        true = [name for window in order for name in window]
        if [true[position[name]] for name in true] == shown:
            at = dict(zip(places, true, strict=True))
            yield [at.get(i, name) for i, name in enumerate(printed)]
