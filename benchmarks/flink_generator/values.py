"""Random expressions, conditions and aggregates over some columns.

With `all_shapes`, they include what the planner may prove to be independent of a column, such as
COUNT of a value that cannot be null. The true lineage is then the one that the SQL states.
"""

import itertools
from dataclasses import replace

from benchmarks.flink_generator.relations import NUMBER, TEXT, TIME, Value, origins

# `n`, `t` and `d` stand for a number, a text and a time; `v` is a text that is no constant,
# `p` a table's own column, `c` a condition and `k` a constant.
EXPRESSIONS = [
    (NUMBER, "({n} + {n})"),
    (NUMBER, "({n} * {k})"),
    (NUMBER, "ABS({n})"),
    (NUMBER, "GREATEST({n}, {n})"),
    (NUMBER, "CHAR_LENGTH({t})"),
    (NUMBER, "EXTRACT(DAY FROM {d})"),
    (NUMBER, "TIMESTAMPDIFF(DAY, {d}, TIMESTAMP '2030-01-01 00:00:00')"),
    (NUMBER, "CASE WHEN {c} THEN {n} ELSE {k} END"),
    (TEXT, "UPPER({t})"),
    (TEXT, "TRIM({t})"),
    (TEXT, "({t} || {t})"),
    (TEXT, "CONCAT({t}, ' AS id, name', {t})"),
    (TEXT, "CONCAT('it''s ', {t})"),
    (TEXT, "CONCAT({t}, 'the drivers'', city')"),
    (TEXT, "REGEXP_EXTRACT({t}, '^([a-z]+)', 1)"),
    (TEXT, "SUBSTRING({t} FROM 2 FOR {k})"),
    (TEXT, "JSON_VALUE({v}, '$.name')"),
    (TEXT, "CAST({n} AS STRING)"),
    (TEXT, "DATE_FORMAT({d}, 'yyyy-MM-dd')"),
    (TEXT, "IF({c}, {t}, 'none')"),
    (TIME, "FLOOR(CAST({d} AS TIMESTAMP(3)) TO DAY)"),
    (TIME, "(CAST({d} AS TIMESTAMP(3)) + INTERVAL '1' HOUR)"),
]
CONDITIONS = ["MOD({n}, {k}) > 1", "{t} LIKE '%{k}%'", "CHAR_LENGTH({t}) < {k}"]
FILTERS = [*CONDITIONS, "{n} > -{k}", "{t} <> 'x{k}'", "{n} NOT IN (-1, -2, -{k})"]
AGGREGATES = [
    (NUMBER, "SUM({n})"),
    (NUMBER, "AVG({n})"),
    (NUMBER, "MAX({n})"),
    (NUMBER, "COUNT(*)"),
    (NUMBER, "COUNT({p})"),
    (NUMBER, "COUNT(DISTINCT {p})"),
    (NUMBER, "SUM({n} * {n})"),
    (NUMBER, "SUM({n}) FILTER (WHERE {c})"),
    (TEXT, "MIN({t})"),
]
FOLDED_EXPRESSIONS = [
    (NUMBER, "COALESCE({n}, {n}, {k})"),
    (NUMBER, "CASE WHEN {n} IS NULL THEN {k} ELSE {n} END"),
    (TEXT, "JSON_VALUE({t}, '$.name')"),
]
FOLDED_AGGREGATES = [(NUMBER, "COUNT({n})"), (NUMBER, "COUNT({t})")]


class Values:
    def __init__(self, chance, all_shapes=False):
        self._chance = chance
        self._expressions = EXPRESSIONS + FOLDED_EXPRESSIONS * all_shapes
        self._aggregates = AGGREGATES + FOLDED_AGGREGATES * all_shapes
        self._constants = itertools.count(11)

    def constant(self):
        """A number that the job has not used yet."""
        return next(self._constants)

    def literal(self, kind):
        texts = {NUMBER: "{}", TEXT: "'v{}'", TIME: "TIMESTAMP '20{:02}-01-01 00:00:00'"}
        number = self.constant()
        return Value(texts[kind].format(number % 100 if kind == TIME else number), kind, fixed=True)

    def expression(self, columns, kind=None):
        forms = [form for form in self._expressions if kind in (None, form[0])]
        return self._one_of(forms, columns) or self.literal(kind or NUMBER)

    def aggregate(self, columns):
        return replace(self._one_of(self._aggregates, columns), fixed=False)

    def filter(self, columns):
        """None if no column can take one."""
        return self._one_of([("BOOLEAN", f) for f in FILTERS], [c for c in columns if not c.fixed])

    def _one_of(self, forms, columns):
        for kind, form in self._chance.sample(forms, len(forms)):
            if value := self._fill(kind, form, columns):
                return value
        return None

    def _fill(self, kind, form, columns):
        first, *slots = form.split("{")
        sql, parts = first, []
        for slot in slots:
            if (part := self._part(slot[0], columns)) is None:
                return None
            parts.append(part)
            sql += part.sql + slot[2:]
        return Value(sql, kind, origins(parts), fixed=any(part.fixed for part in parts))

    def _part(self, letter, columns):
        if letter == "k":
            return Value(str(self.constant()), NUMBER)
        if letter == "c":
            free = [column for column in columns if not column.fixed]
            return self._one_of([("BOOLEAN", form) for form in CONDITIONS], free)
        if letter == "p":
            options = [column for column in columns if column.plain and not column.rowtime]
        elif letter == "v":
            options = [column for column in columns if column.type == TEXT and not column.fixed]
        else:
            options = [c for c in columns if c.type == {"n": NUMBER, "t": TEXT, "d": TIME}[letter]]
        return self._chance.choice(options) if options else None
