"""A random job as a deployment runs it: named, on temporary tables, and with a script of its own.

All scripts use the same few table names, for different datasets and columns. `${stage}` and its
other spellings stand for a part of each dataset's name.
"""

import random
from dataclasses import replace

from benchmarks.flink_generator import jobs
from benchmarks.flink_generator.queries import Queries
from benchmarks.flink_generator.relations import (
    CONNECTORS,
    NAMES,
    NUMBER,
    TEXT,
    TIME,
    Relation,
    SourceTable,
    Value,
    origins,
    storage,
)

VARIABLES = {"stage": "gen"}
PLACEHOLDERS = ["${stage}", "$stage", "{{ stage }}"]
SOURCE_NAMES = [f"src{number}_{copy}" for number in range(len(CONNECTORS)) for copy in "xy"]
"""The names of the topics, folders and tables behind the sources."""
DATABASES = ["default_catalog.default_database", "hub.gen", "hub.dwd"]


def generate(seed, number):
    """The same job for the same two numbers."""
    chance, name = random.Random(f"script {seed} {number}"), f"job{number}"
    batch = chance.random() < 0.4
    settings = jobs.settings_of(chance, batch)
    if not batch and chance.random() < 0.15:
        settings["table.optimizer.multi-join.enabled"] = "true"
    current = chance.choice(DATABASES)
    sources = [_source(chance, n, kind, current) for n, kind in enumerate(CONNECTORS)]
    queries = Queries(chance, sources, batch, "view", all_shapes=True)
    facts, tables, inserts = jobs.no_facts(), [], []
    free = ["totals", "sales", "out_1", *(f"src{n}" for n in chance.sample(range(14), 3))]
    for table in chance.sample(free, chance.choice([1, 1, 1, 1, 2, 3])):
        query = queries.query(chance.choice([1, 2, 2, 3]))
        taken = {source.ddl.split()[3] for source in sources}
        database = chance.choice([d for d in DATABASES if f"{d}.{table}" not in taken])
        kinds = ["blackhole", "print"] + ["filesystem", "kafka", "kafka", "jdbc"] * (
            batch or query.appends
        )
        connector = chance.choice(kinds)
        options, dataset = _storage(chance, connector, f"{name}.{table}", f"{database}.{table}")
        names = jobs.sink_columns(chance, query)
        columns = [f"`{n}` {c.type}" for n, c in zip(names, query.columns, strict=True)]
        target = table if database == current else f"{database}.{table}"
        if chance.random() < 0.15:
            target += f" ({', '.join(f'`{n}`' for n in names)})"
            columns.append("spare STRING")
            chance.shuffle(columns)
        tables.append(_create(f"{database}.{table}", columns, options))
        inserts.append(f"INSERT INTO {target} {query.sql[1:-1]}")
        fields = [n.lower() for n in names] if connector == "jdbc" else names
        jobs.add_facts(facts, query, dataset, fields)
    used = " ".join([*inserts, *queries.statements])
    definitions = [s.ddl for s in sources if f"{s.relation.sql}" in used]
    definitions += _namesakes(chance, [*definitions, *tables], sources)
    chance.shuffle(definitions)
    statements = [f"SET 'pipeline.name' = '{name}'", f"USE {current}", *definitions, *tables]
    statements += [*queries.statements, jobs.together(inserts)]
    return jobs.GeneratedJob(name, batch, settings, statements, jobs.expected(facts, queries))


def _create(path, lines, options):
    return f"CREATE TEMPORARY TABLE {path} ({', '.join(lines)}) WITH ({options})"


def _storage(chance, connector, name, path):
    options, dataset = storage(connector, name)
    if connector in ("datagen", "print", "blackhole"):
        dataset = f"{connector}:{path.partition('.')[2]}"
    elif connector == "jdbc" and "." in name:
        dataset = f"postgres:depot.{name}"
    return options.replace("'gen.", f"'{chance.choice(PLACEHOLDERS)}."), dataset


def _source(chance, number, connector, current):
    name, database = f"src{number}", chance.choice([current, *DATABASES])
    path = f"{database}.{name}"
    options, dataset = _storage(chance, connector, f"{name}_{chance.choice('xy')}", path)
    sizes = {NUMBER: chance.randint(2, 4), TEXT: chance.randint(1, 3), TIME: 1}
    columns, lines = [], {}
    for kind, size in sizes.items():
        for column in chance.sample(NAMES[kind], size):
            field = column.lower() if connector == "jdbc" else column
            timed = kind == TIME and connector != "jdbc"
            origin = frozenset({f"{dataset}#{field}"})
            columns.append(Value("", kind, origin, column, plain=True, rowtime=timed))
            declared = chance.choice(["INT", NUMBER, NUMBER]) if kind == NUMBER else kind
            lines[column] = declared + " NOT NULL" * (not timed and chance.random() < 0.15)
    if chance.random() < 0.3:
        columns.append(Value("", NUMBER, origins(columns[:2]), "gross"))
        lines["gross"] = f"AS CAST(`{columns[0].name}` + `{columns[1].name}` AS BIGINT)"
    if connector == "kafka" and chance.random() < 0.3:  # The topic has no such field.
        columns.append(Value("", NUMBER, frozenset(), "position"))
        lines["position"] = "BIGINT METADATA FROM 'offset' VIRTUAL"
    if connector == "kafka" and chance.random() < 0.3:
        columns.append(Value("", NUMBER, frozenset({f"{dataset}#shard"}), "k_shard", plain=True))
        lines["k_shard"] = NUMBER
        options += ", 'key.format'='json', 'key.fields'='k_shard', 'key.fields-prefix'='k_'"
        options += ", 'value.fields-include'='EXCEPT_KEY'"
    chance.shuffle(columns)
    listed = [f"`{column.name}` {lines[column.name]}" for column in columns]
    listed += [f"WATERMARK FOR `{c.name}` AS `{c.name}`" for c in columns if c.rowtime]
    relation = Relation(f"`{name}`", tuple(columns), frozenset({dataset}))
    if database != current:
        relation = replace(relation, sql=f"{database}.`{name}`")
    return SourceTable(connector, _create(path, listed, options), relation)


def _namesakes(chance, definitions, sources):
    """Tables that the job never touches, each like one of its own in another database."""
    taken = {ddl.split()[3] for ddl in [*definitions, *(source.ddl for source in sources)]}
    found = []
    for ddl in definitions:
        path = ddl.split()[3]
        other = f"{chance.choice(DATABASES)}.{path.rpartition('.')[2]}"
        if chance.random() < 0.4 and other not in taken:
            taken.add(other)
            columns = ddl.replace(path, other, 1).partition(" WITH (")[0]
            found.append(f"{columns} WITH ($kafka, 'topic'='namesake')")
    return found
