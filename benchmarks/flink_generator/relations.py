"""A query with its true lineage, and the tables that queries start from."""

import random
from dataclasses import dataclass, replace

NUMBER, TEXT, TIME = "BIGINT", "STRING", "TIMESTAMP(3)"
# Few names, so that tables share them. Some look like each other, like the planner's renames of a
# clash (`id0`), or like its keywords.
NAMES = {
    NUMBER: ["id", "id0", "id_hash", "amount", "amount1", "DAY", "f0", "unit price", "QTY"],
    TEXT: ["name", "name0", "city", "city_name", "BOTH", "größe"],
    TIME: ["ts", "ts0", "seen_at"],
}
CONNECTORS = ["filesystem"] * 6 + ["datagen"] * 3 + ["kafka"] * 3 + ["jdbc"] * 2


@dataclass(frozen=True)
class Value:
    """A column or an expression."""

    sql: str
    type: str
    origins: frozenset = frozenset()
    """The source columns that flow into it, as "platform:name#column"."""
    name: str = ""
    plain: bool = False
    """It is a table's column, which may be null and of which the planner knows nothing."""
    fixed: bool = False
    """It may be a constant. A condition on it could remove a part of the query."""
    rowtime: bool = False
    keeps_name: bool = False


@dataclass(frozen=True)
class Relation:
    sql: str
    """What can follow FROM."""
    columns: tuple
    datasets: frozenset
    keys: frozenset = frozenset()
    """The source columns that it filters, joins, groups or sorts on."""
    appends: bool = True
    """As a stream, it never updates a row."""

    def under(self, alias):
        """Its columns, as a query that gives it this alias writes them."""
        return [replace(c, sql=f"{alias}.`{c.name}`") for c in self.columns]


@dataclass(frozen=True)
class SourceTable:
    connector: str
    ddl: str
    relation: Relation


def origins(values):
    return frozenset().union(*(value.origins for value in values))


def storage(connector, name):
    """A table's options, with variables for the addresses, and its dataset."""
    options, dataset = {
        "filesystem": (f"$files, 'path'='$data/{name}'", f"file:data/{name}"),
        "datagen": ("'connector'='datagen', 'number-of-rows'='1'", f"datagen:gen.{name}"),
        "kafka": (f"$kafka, 'topic'='gen.{name}'", f"kafka:gen.{name}"),
        "jdbc": (f"$jdbc, 'table-name'='{name}'", f"postgres:depot.public.{name}"),
        "print": ("'connector'='print'", f"print:gen.{name}"),
        "blackhole": ("'connector'='blackhole'", f"blackhole:gen.{name}"),
    }[connector]
    return options, dataset


def source_tables(seed):
    chance, tables = random.Random(f"tables {seed}"), []
    for number, connector in enumerate(CONNECTORS):
        name = f"src{number}"
        options, dataset = storage(connector, name)
        sizes = {NUMBER: chance.randint(2, 4), TEXT: chance.randint(1, 3), TIME: 1}
        columns = [
            Value("", kind, frozenset({f"{dataset}#{column}"}), column, plain=True)
            for kind, size in sizes.items()
            for column in chance.sample(NAMES[kind], size)
        ]
        if connector == "jdbc":  # DataHub has Postgres columns in lower case.
            columns = [replace(c, origins=frozenset(map(str.lower, c.origins))) for c in columns]
        else:
            columns[-1] = replace(columns[-1], rowtime=True)
        chance.shuffle(columns)
        lines = [
            f"`{c.name}` {chance.choice(['INT', NUMBER, NUMBER]) if c.type == NUMBER else c.type}"
            for c in columns
        ]
        lines += [f"WATERMARK FOR `{c.name}` AS `{c.name}`" for c in columns if c.rowtime]
        ddl = f"CREATE TABLE {name} ({', '.join(lines)}) WITH ({options})"
        relation = Relation(name, tuple(columns), frozenset({dataset}))
        tables.append(SourceTable(connector, ddl, relation))
    return tables
