"""Random queries. Each method wraps smaller queries in one SQL construct.

A column's origins follow docs/reference/flink.md: the values that flow into it, the conditions of
CASE and FILTER, and the keys of OVER and of ranks.
"""

import itertools
from dataclasses import replace

from benchmarks.flink_generator.relations import NAMES, NUMBER, TEXT, TIME, Relation, Value, origins
from benchmarks.flink_generator.values import Values

WINDOWS = [
    "TUMBLE(TABLE {}, DESCRIPTOR(`{}`), INTERVAL '1' MINUTE)",
    "HOP(TABLE {}, DESCRIPTOR(`{}`), INTERVAL '1' MINUTE, INTERVAL '2' MINUTE)",
    "CUMULATE(TABLE {}, DESCRIPTOR(`{}`), INTERVAL '1' MINUTE, INTERVAL '3' MINUTE)",
]
BOUND_NAMES = [("window_start", "window_end"), ("opens", "closes"), ("ts", "ts0")]


class UnsuitableError(Exception):
    """The smaller query lacks the columns that a construct needs."""


class Queries:
    """With `all_shapes`, it also writes what a plan alone gives no right answer for."""

    def __init__(self, chance, tables, batch, prefix, all_shapes=False):
        self._chance, self._batch, self._values = chance, batch, Values(chance, all_shapes)
        self._all_shapes = all_shapes
        self._names = (f"{prefix}_{number}" for number in itertools.count())
        bounded = ["filesystem", "datagen", *["jdbc"] * all_shapes]
        usable = [t for t in tables if not batch or t.connector in bounded]
        self._tables = [table.relation for table in chance.sample(usable, 4)]
        self._timed = [t.relation for t in usable if t.connector != "jdbc"]
        self._lookups = [t.relation for t in usable if t.connector == "jdbc"]
        self._views = []
        self._compared = []
        self.mentioned = set()
        """The source columns that the SQL names, whether or not the result depends on them."""
        self.statements = []
        """The CREATE VIEW statements that the queries need."""

    def query(self, depth):
        """A SELECT in parentheses."""
        constructs = [self._project, self._join, self._aggregate] * 3 + [self._union] * 2
        constructs += [self._join, self._subquery, self._over, self._rank, self._window]
        constructs += [self._chance.choice([self._unnest, self._set_operation, self._top])]
        if self._batch:
            constructs += [self._rollup, self._join]
        else:
            constructs += [self._lookup, self._window_join, self._group_window]
            constructs += [self._chance.choice([self._interval_join, self._match, self._rollup])]
        if self._all_shapes:
            constructs += [self._echo, self._star, self._common_table, self._bare, self._using]
        while True:
            try:
                return self._chance.choice(constructs)(depth - 1)
            except UnsuitableError:
                continue

    def _input(self, depth):
        if self._views and self._chance.random() < 0.3:
            return self._chance.choice(self._views)
        if depth <= 0 or self._chance.random() < 0.25:
            return self._chance.choice(self._tables)
        relation = self.query(depth)
        if self._chance.random() < 0.3:
            relation = self._view(relation)
            self._views.append(relation)
        return relation

    def _view(self, relation):
        name = next(self._names)
        self.statements.append(f"CREATE TEMPORARY VIEW {name} AS {relation.sql[1:-1]}")
        return replace(relation, sql=name)

    def _stream(self):
        """A table or a view with a time attribute, and that column's name."""
        relation = self._chance.choice(self._timed)
        if self._chance.random() < 0.4:
            columns = relation.under("a")
            values = [c for c in columns if c.rowtime]
            values += self._outputs([c for c in columns if not c.rowtime])
            relation = self._view(self._select(values, f"{relation.sql} a", [relation]))
        return relation, next(column.name for column in relation.columns if column.rowtime)

    def _select(self, values, rest, inputs, keys=(), appends=True, timed=True):
        self.mentioned |= origins([*values, *keys])
        columns, taken = [], set()
        for value in values:
            free = [name for name in NAMES[value.type] if name not in taken]
            keeps = value.name and value.name not in taken
            keeps = keeps and (value.keeps_name or self._chance.random() < 0.65)
            name = value.name if keeps else self._chance.choice(free or [f"c{len(taken)}_"])
            while name in taken:
                name += "x"
            taken.add(name)
            columns.append(replace(value, name=name, keeps_name=False))
        if not timed:
            columns = [self._untimed(column) for column in columns]
        return Relation(
            f"(SELECT {', '.join(f'{c.sql} AS `{c.name}`' for c in columns)} FROM {rest})",
            tuple(columns),
            frozenset().union(*(relation.datasets for relation in inputs)),
            origins(keys).union(*(relation.keys for relation in inputs)),
            appends and all(relation.appends for relation in inputs),
        )

    def _untimed(self, value):
        if not value.rowtime:
            return value
        return replace(value, sql=f"CAST({value.sql} AS TIMESTAMP(3))", rowtime=False)

    def _outputs(self, columns):
        values = self._chance.sample(columns, self._chance.randint(1, min(len(columns), 4)))
        values += [self._values.expression(columns) for _ in range(self._chance.randint(0, 2))]
        if self._chance.random() < 0.1:
            values.append(self._values.literal(self._chance.choice([NUMBER, TEXT])))
        if self._compared and self._chance.random() < 0.15:  # A literal that a filter also has.
            values.append(self._compared[-1])
        self._chance.shuffle(values)
        return values

    def _pick(self, columns, *kinds):
        options = [c for c in columns if c.type in (kinds or (NUMBER, TEXT)) and not c.fixed]
        if not options:
            raise UnsuitableError
        return self._chance.choice(options)

    def _keys(self, columns, most):
        count = self._chance.randint(1, most)
        return list(dict.fromkeys(self._pick(columns) for _ in range(count)))

    def _where(self, columns):
        """A WHERE clause or nothing, what it reads, and the columns as they are after it."""
        roll = self._chance.random()
        if roll < 0.08:
            column = self._pick([c for c in columns if c.plain])
            self._compared.append(self._values.literal(column.type))
            clause = f" WHERE {column.sql} = {self._compared[-1].sql}"
            known = [
                replace(c, fixed=True, plain=False) if c.origins & column.origins else c
                for c in columns
            ]
            return clause, [column], known
        if roll < 0.4 and (condition := self._values.filter(columns)):
            return f" WHERE {condition.sql}", [condition], columns
        return "", [], columns

    def _project(self, depth):
        source = self._input(depth)
        where, keys, columns = self._where(source.under("a"))
        return self._select(self._outputs(columns), f"{source.sql} a{where}", [source], keys)

    def _echo(self, depth):
        """A literal under the name of a column that a filter gives the same value."""
        source = self._input(depth)
        columns = source.under("a")
        column = self._pick([c for c in columns if c.plain])
        literal = replace(self._values.literal(column.type), name=column.name, keeps_name=True)
        others = [c for c in columns if not c.origins & column.origins]
        if not others:
            raise UnsuitableError
        rest = f"{source.sql} a WHERE {column.sql} = {literal.sql}"
        return self._select([literal, *self._outputs(others)], rest, [source], [column])

    def _star(self, depth):
        source = self._input(depth)
        self.mentioned |= origins(source.columns)
        star = self._chance.choice(["*", "a.*"])
        return replace(source, sql=f"(SELECT {star} FROM {source.sql} a)")

    def _common_table(self, depth):
        source, name = self.query(max(depth, 1)), next(self._names)
        values = self._outputs(source.under(name))
        query = self._select(values, name, [source])
        return replace(query, sql=f"(SELECT * FROM (WITH {name} AS {source.sql} {query.sql[1:]} w)")

    def _bare(self, depth):
        """Columns without their table's alias."""
        source = self._input(depth)
        where, keys, columns = self._where([replace(c, sql=f"`{c.name}`") for c in source.columns])
        return self._select(self._outputs(columns), source.sql + where, [source], keys)

    def _using(self, depth):
        inputs = [self._input(depth), self._input(depth)]
        left, right = inputs[0].under("a"), inputs[1].under("b")
        key = self._pick(left)
        other = self._pick([c for c in right if c.name == key.name], key.type)
        rest = f"{inputs[0].sql} a JOIN {inputs[1].sql} b USING (`{key.name}`)"
        values = self._outputs(left + right)
        return self._select(values, rest, inputs, [key, other], False, timed=False)

    def _join(self, depth):
        inputs = [self._input(depth) for _ in range(self._chance.choice([2, 2, 2, 3, 4]))]
        columns, keys, rest = inputs[0].under("a"), [], f"{inputs[0].sql} a"
        for alias, relation in zip("bcd", inputs[1:], strict=False):
            left = self._pick(columns)
            right = self._pick(relation.under(alias), left.type)
            kind = self._chance.choice(["", "", "", "LEFT ", "LEFT ", "RIGHT ", "FULL "])
            rest += f" {kind}JOIN {relation.sql} {alias} ON {left.sql} = {right.sql}"
            columns, keys = columns + relation.under(alias), [*keys, left, right]
        where, filtered, columns = self._where(columns)
        values = self._outputs(columns)
        return self._select(values, rest + where, inputs, keys + filtered, False, timed=False)

    def _branches(self, depth, count, literals):
        """Queries whose columns have the same types."""
        kinds = self._chance.choices([NUMBER, NUMBER, TEXT], k=self._chance.randint(1, 4))
        branches = []
        for _ in range(count):
            source = self._input(depth)
            where, keys, columns = self._where(source.under("a"))
            values = []
            for kind in kinds:
                roll = self._chance.random()
                if roll < 0.1 and literals:
                    values.append(self._values.literal(kind))
                elif roll < 0.3:
                    values.append(self._values.expression(columns, kind))
                else:
                    values.append(self._pick(columns, kind))
            branches.append(self._select(values, f"{source.sql} a{where}", [source], keys))
        return branches

    def _union(self, depth):
        branches = self._branches(depth, self._chance.choice([2, 2, 3, 4]), literals=True)
        distinct = self._chance.random() < 0.15
        columns = [
            Value("", same[0].type, origins(same), same[0].name, fixed=any(c.fixed for c in same))
            for same in zip(*(branch.columns for branch in branches), strict=True)
        ]
        return Relation(
            f"({(' UNION ' if distinct else ' UNION ALL ').join(b.sql for b in branches)})",
            tuple(columns),
            frozenset().union(*(branch.datasets for branch in branches)),
            origins(columns if distinct else ()).union(*(branch.keys for branch in branches)),
            not distinct and all(branch.appends for branch in branches),
        )

    def _set_operation(self, depth):
        """The second query only filters the first."""
        left, right = self._branches(depth, 2, literals=False)
        if any(column.fixed for column in left.columns + right.columns):
            raise UnsuitableError
        return Relation(
            f"({left.sql} {self._chance.choice(['EXCEPT', 'INTERSECT'])} {right.sql})",
            left.columns,
            left.datasets | right.datasets,
            left.keys | right.keys | origins(left.columns + right.columns),
            appends=False,
        )

    def _measures(self, columns):
        return [self._values.aggregate(columns) for _ in range(self._chance.randint(1, 3))]

    def _aggregate(self, depth):
        source = self._input(depth)
        where, keys, columns = self._where(source.under("a"))
        groups = self._keys(columns, 2) if self._chance.random() < 0.85 else []
        groups += [c for c in columns if c.fixed and c.origins == origins(keys)][:1]
        rest = f"{source.sql} a{where}"
        rest += f" GROUP BY {', '.join(group.sql for group in groups)}" if groups else ""
        if groups and self._chance.random() < 0.15:
            keys = [*keys, self._pick(columns, NUMBER)]
            rest += f" HAVING SUM({keys[-1].sql}) > {self._values.constant()}"
        values = [g for g in groups if self._chance.random() < 0.85] + self._measures(columns)
        return self._select(values, rest, [source], keys + groups, False, timed=False)

    def _rollup(self, depth):
        source = self._input(depth)
        columns = source.under("a")
        groups = self._keys(columns, 3)
        kind = self._chance.choice(["ROLLUP", "CUBE"])
        rest = f"{source.sql} a GROUP BY {kind} ({', '.join(group.sql for group in groups)})"
        values = [replace(group, plain=False, fixed=True) for group in groups]
        values += self._measures(columns)
        for _ in range(self._chance.randint(0, 2)):
            asked = self._keys(groups, 2)
            sql = f"GROUPING({', '.join(group.sql for group in asked)})"
            values.append(Value(sql, NUMBER, origins(asked), fixed=True))
        return self._select(values, rest, [source], groups, False)

    def _subquery(self, depth):
        outer, inner = self._input(depth), self._input(depth)
        columns = outer.under("a")
        left = self._pick(columns)
        right = self._pick(inner.under("b"), left.type)
        source = f"FROM {inner.sql} b"
        condition = self._chance.choice(
            [
                f"{left.sql} IN (SELECT {right.sql} {source})",
                f"{left.sql} NOT IN (SELECT {right.sql} {source})",
                f"EXISTS (SELECT 1 {source} WHERE {right.sql} = {left.sql})",
                f"NOT EXISTS (SELECT 1 {source} WHERE {right.sql} = {left.sql})",
                f"{left.sql} < (SELECT MAX({right.sql}) {source})",
                None,
            ]
        )
        values, rest = self._outputs(columns), f"{outer.sql} a"
        if condition:
            rest, keys = f"{rest} WHERE {condition}", [left, right]
        else:
            # The query around it may drop this column, and its tables with it, unless it filters.
            scalar = Value(f"(SELECT MAX({right.sql}) {source})", right.type, right.origins)
            values.append(scalar)
            rest, keys = f"{rest} WHERE {left.sql} <> {scalar.sql}", [left, right]
        return self._select(values, rest, [outer, inner], keys, False, timed=False)

    def _over(self, depth):
        source, time = (self._input(depth), None) if self._batch else self._stream()
        columns, values = source.under("a"), []
        for _ in range(self._chance.choice([1, 1, 1, 2]) if self._batch else 1):
            part = self._pick(columns)
            others = [column for column in columns if column.origins != part.origins]
            order = next((c for c in columns if c.name == time), None) or self._pick(others)
            window = f"OVER (PARTITION BY {part.sql} ORDER BY {order.sql})"
            for _ in range(self._chance.randint(1, 2)):
                argument = self._pick(columns, NUMBER)
                function = self._chance.choice(["SUM", "MAX", "AVG", "LAG"])
                call, read = f"{function}({argument.sql})", [argument]
                if self._batch and self._chance.random() < 0.3:
                    call, read = "RANK()", []
                values.append(Value(f"{call} {window}", NUMBER, origins([part, order, *read])))
        return self._select(self._outputs(columns) + values, f"{source.sql} a", [source])

    def _rank(self, depth):
        """A top-N, or a deduplication if it is ordered by time."""
        source = self._input(depth)
        columns = source.under("a")
        part = self._pick(columns)
        order = self._pick([c for c in columns if c.origins != part.origins], NUMBER, TIME)
        function = self._chance.choice(["RANK", "ROW_NUMBER"]) if self._batch else "ROW_NUMBER"
        sql = f"{function}() OVER (PARTITION BY {part.sql} ORDER BY {order.sql} DESC)"
        rank = Value(sql, NUMBER, origins([part, order]), fixed=True)
        ranked = self._select([*self._outputs(columns), rank], f"{source.sql} a", [source])
        *others, place = ranked.under("r")
        limit = 1 if order.rowtime else 3
        values = self._outputs(others) + [place] * (limit > 1 and self._chance.random() < 0.6)
        rest = f"{ranked.sql} r WHERE {place.sql} <= {limit}"
        return self._select(values, rest, [ranked], [place], False, timed=False)

    def _top(self, depth):
        source = self._project(depth)
        columns = source.under("a")
        order = self._pick(columns)
        inner = f"(SELECT * FROM {source.sql} a ORDER BY {order.sql} LIMIT 10) a"
        return self._select(self._outputs(columns), inner, [source], [order], False, timed=False)

    def _unnest(self, depth):
        source = self._input(depth)
        columns = source.under("a")
        text = self._pick(columns, TEXT)
        rest = f"{source.sql} a CROSS JOIN UNNEST(SPLIT({text.sql}, ',')) AS u (word)"
        word = Value("u.word", TEXT, text.origins, "word")
        return self._select([*self._outputs(columns), word], rest, [source])

    def _windowed(self, window, bound_names):
        """An aggregate over windows, whose first columns are a key and the window's bounds."""
        source, time = self._stream()
        columns = source.under("a")
        when = next(column for column in columns if column.name == time)
        bounds = [Value(f"a.{n}", TIME, when.origins, n) for n in ("window_start", "window_end")]
        groups = [self._pick(columns, NUMBER), *bounds]
        rest = f"TABLE({window.format(source.sql, time)}) a"
        rest += f" GROUP BY {', '.join(group.sql for group in groups)}"
        measures = self._measures([column for column in columns if not column.rowtime])
        named = [
            replace(b, name=n, keeps_name=True) for b, n in zip(bounds, bound_names, strict=True)
        ]
        return self._select([groups[0], *named, *measures], rest, [source], groups)

    def _window(self, depth):
        source = self._windowed(self._chance.choice(WINDOWS), self._chance.choice(BOUND_NAMES))
        if self._chance.random() < 0.5:
            return source
        return self._select(self._outputs(source.under("a")), f"{source.sql} a", [source])

    def _window_join(self, depth):
        window = self._chance.choice(WINDOWS)
        # Under different aliases, the plan cannot tell the right side's bounds from the left's.
        names = self._chance.choice(BOUND_NAMES)
        others = self._chance.choice(BOUND_NAMES) if self._all_shapes else names
        inputs = [self._windowed(window, names), self._windowed(window, others)]
        left, right = inputs[0].under("a"), inputs[1].under("b")
        on = " AND ".join(f"{a.sql} = {b.sql}" for a, b in zip(left[:3], right, strict=False))
        rest = f"{inputs[0].sql} a JOIN {inputs[1].sql} b ON {on}"
        return self._select(self._outputs(left + right), rest, inputs, left[:3] + right[:3])

    def _group_window(self, depth):
        source, time = self._stream()
        columns = source.under("a")
        when, key = next(c for c in columns if c.name == time), self._pick(columns)
        kind = self._chance.choice(["TUMBLE", "SESSION"])
        arguments = f"({when.sql}, INTERVAL '1' MINUTE)"
        bound = Value(f"{kind}_{self._chance.choice(['START', 'END'])}{arguments}", TIME)
        values = [key, replace(bound, origins=when.origins)]
        values += self._measures([column for column in columns if not column.rowtime])
        rest = f"{source.sql} a GROUP BY {key.sql}, {kind}{arguments}"
        return self._select(values, rest, [source], [key, when])

    def _interval_join(self, depth):
        inputs = [self._stream()[0], self._stream()[0]]
        left, right = inputs[0].under("a"), inputs[1].under("b")
        keys = [self._pick(left, NUMBER), self._pick(right, NUMBER)]
        keys += [column for column in left + right if column.rowtime]
        a, b, early, late = (key.sql for key in keys)
        rest = f"{inputs[0].sql} a JOIN {inputs[1].sql} b ON {a} = {b}"
        rest += f" AND {late} BETWEEN {early} AND {early} + INTERVAL '1' HOUR"
        return self._select(self._outputs(left + right), rest, inputs, keys, timed=False)

    def _lookup(self, depth):
        source, table = self._input(depth), self._chance.choice(self._lookups)
        left = self._pick(source.under("a"), TEXT)
        right = self._pick(table.under("b"), TEXT)
        rest = f"(SELECT *, PROCTIME() AS pt FROM {source.sql} s) a"
        rest += f" {self._chance.choice(['', 'LEFT '])}JOIN {table.sql}"
        rest += f" FOR SYSTEM_TIME AS OF a.pt b ON {left.sql} = {right.sql}"
        columns, keys = source.under("a") + table.under("b"), [left, right]
        if self._all_shapes and self._chance.random() < 0.4:
            keys.append(self._pick([c for c in table.under("b") if c != right]))
            rest += f" AND {keys[-1].sql} = {self._values.literal(keys[-1].type).sql}"
            columns = [replace(c, fixed=True, plain=False) if c == keys[-1] else c for c in columns]
        return self._select(self._outputs(columns), rest, [source, table], keys)

    def _match(self, depth):
        source, time = self._stream()
        columns = [replace(column, sql=f"`{column.name}`") for column in source.columns]
        part, tested = self._pick(columns), self._pick(columns, NUMBER)
        first, last = self._pick(columns), self._pick(columns)
        rest = (
            f"{source.sql} MATCH_RECOGNIZE (PARTITION BY {part.sql} ORDER BY `{time}` "
            f"MEASURES FIRST(A.{first.sql}) AS opening, B.{last.sql} AS closing PATTERN (A+ B) "
            f"DEFINE A AS A.{tested.sql} > 0, B AS B.{tested.sql} < 0)"
        )
        values = [part, Value("opening", first.type, first.origins, "opening")]
        values.append(Value("closing", last.type, last.origins, "closing"))
        keys = [part, tested, next(column for column in columns if column.name == time)]
        return self._select(values, rest, [source], keys)
