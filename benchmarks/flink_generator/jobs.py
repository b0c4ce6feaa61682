"""A random job: its settings, its statements and its true lineage."""

import random
from dataclasses import dataclass

from benchmarks.flink_generator.queries import Queries
from benchmarks.flink_generator.relations import NAMES, origins, source_tables, storage

# Each with the share of jobs that use it.
STREAMING_SETTINGS = [
    (
        0.25,
        {
            "table.exec.mini-batch.enabled": "true",
            "table.exec.mini-batch.allow-latency": "1 s",
            "table.exec.mini-batch.size": "100",
        },
    ),
    (0.15, {"table.optimizer.distinct-agg.split.enabled": "true"}),
]
SETTINGS = [
    (0.05, {"pipeline.operator-chaining.enabled": "false"}),
    (0.05, {"pipeline.vertex-description-mode": "CASCADING"}),
    (0.2, {"parallelism.default": "2"}),
]


@dataclass(frozen=True)
class GeneratedJob:
    name: str
    batch: bool
    settings: dict
    statements: list
    """The last one starts the job. `$files` and the like stand for a connector's options."""
    expected: dict
    """In the form that recordings have."""


def generate(seed, number):
    """The same job for the same two numbers. It reads the tables of `source_tables(seed)`."""
    chance, name = random.Random(f"job {seed} {number}"), f"job{number}"
    batch = chance.random() < 0.5
    settings = settings_of(chance, batch)
    queries = Queries(chance, source_tables(seed), batch, f"view{number}")
    facts, tables, inserts = no_facts(), [], []
    for position in range(chance.choice([1, 1, 1, 1, 2, 3])):
        query = queries.query(chance.choice([1, 2, 2, 3]))
        connectors = ["blackhole", "print"] + ["filesystem"] * (batch or query.appends)
        table = f"{name}_{'abc'[position]}"
        options, dataset = storage(chance.choice(connectors), table)
        names = sink_columns(chance, query)
        listed = (f"`{n}` {column.type}" for n, column in zip(names, query.columns, strict=True))
        tables.append(f"CREATE TABLE {table} ({', '.join(listed)}) WITH ({options})")
        inserts.append(f"INSERT INTO {table} {query.sql[1:-1]}")
        add_facts(facts, query, dataset, names)
    statements = ["USE hub.gen", *tables, *queries.statements, together(inserts)]
    return GeneratedJob(name, batch, settings, statements, expected(facts, queries))


def settings_of(chance, batch):
    settings = {"execution.runtime-mode": "batch" if batch else "streaming"}
    for share, group in SETTINGS + ([] if batch else STREAMING_SETTINGS):
        settings |= group if chance.random() < share else {}
    return settings


def no_facts():
    return {kind: set() for kind in ("inputs", "outputs", "edges", "columns", "read")}


def add_facts(facts, query, dataset, fields):
    """Adds the lineage of a query that is written to these fields of a dataset."""
    facts["inputs"] |= query.datasets
    facts["outputs"].add(dataset)
    facts["edges"] |= {f"{source} > {dataset}" for source in query.datasets}
    facts["read"] |= query.keys | origins(query.columns)
    for field, column in zip(fields, query.columns, strict=True):
        facts["columns"] |= {f"{origin} > {dataset}#{field}" for origin in column.origins}


def expected(facts, queries):
    facts = facts | {"mentioned": queries.mentioned, "hidden": ()}
    return {kind: sorted(values) for kind, values in facts.items()}


def together(inserts):
    if len(inserts) == 1:
        return inserts[0]
    return f"EXECUTE STATEMENT SET BEGIN {'; '.join(inserts)}; END"


def sink_columns(chance, query):
    """The query's names, or the names of other columns, since a sink goes by position."""
    if chance.random() < 0.5:
        return [column.name for column in query.columns]
    names = [name for group in NAMES.values() for name in group]
    return chance.sample(names, len(query.columns))
