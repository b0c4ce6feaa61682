"""Any plan and any SQL gives a result or a clear error. Stated limits refuse the rest."""

import contextlib
import copy
import functools
import random
import re

import msgspec
import pytest

from metadata_assets.sources.flink import SOURCE, discovery
from metadata_assets.sources.flink.cluster.rest import Job
from metadata_assets.sources.flink.lineage import Resolution
from metadata_assets.sources.flink.plan import descriptions, graph
from metadata_assets.sources.flink.plan.descriptions import Line, PlanError
from metadata_assets.sources.flink.publish import Flow
from metadata_assets.sources.flink.snapshot import JobRun
from metadata_assets.sources.flink.tables import connectors, ddl, tokens
from metadata_assets.sources.flink.tables.catalogs import Catalogs, Tables
from tests.sources.flink import fleet, recordings

CONFIG = SOURCE.config(
    connection={"rest_api_url": "http://127.0.0.1:1"}, operator_granularity="sink"
)
MARKS = [*"()[]{}'`\",.;:$*\\\n\0é<>", "<br/>", "+- ", " -> ", " AS ", "\\n", "[#1] ", "/*", "--"]
ROUNDS = [100, pytest.param(3000, marks=pytest.mark.slow)]


def damaged(text, chance):
    """The text with a few of its words or marks dropped, repeated, moved or replaced."""
    pieces = re.findall(r"\w+|.", text, re.DOTALL)
    for _ in range(chance.randint(1, 4)):
        start = chance.randrange(len(pieces) + 1)
        end = start + chance.choice([0, 1, 1, 3, 20, 1000])
        other = chance.randrange(len(pieces) + 1)
        pieces[start:end] = chance.choice([[], [chance.choice(MARKS)], pieces[other : other + 5]])
    return "".join(pieces)


@functools.cache
def recorded():
    """Each recorded job, with its cluster's tables."""
    found = []
    for recording in map(recordings.load, recordings.names()):
        tables = {ddl.TablePath(*t[:3]): ddl.parse_table(t[3]) for t in recording["tables"]}
        found += [(entry["job"], ddl.Session(tables)) for entry in recording["jobs"]]
    return found


def publish(job, script):
    operators = graph.operators(discovery.nodes(msgspec.convert(job, Job)))
    run = JobRun("id", job["name"], "RUNNING", 1, -1, "link", operators=operators)
    run.lineage = Resolution(
        CONFIG, run, Tables(CONFIG, Catalogs(None), script), (), "1.20"
    ).lineage
    return list(Flow(CONFIG, run).records())


@pytest.mark.parametrize("rounds", ROUNDS)
def test_damaged_plans(rounds):
    read = 0
    for seed in range(rounds):
        chance = random.Random(seed)
        job, script = chance.choice(recorded())
        job = copy.deepcopy(job)
        nodes = (job.get("stream-graph") or job["plan"])["nodes"]
        node, part = chance.choice(nodes), chance.random()
        if part < 0.8:
            node["description"] = damaged(node["description"], chance)
        elif part < 0.9:
            node["inputs"] = [{"id": n["id"]} for n in chance.choices(nodes, k=chance.randrange(4))]
        else:
            job["name"] = damaged(job["name"], chance)
        with contextlib.suppress(PlanError):
            read += bool(publish(job, script))
    assert rounds / 2 < read <= rounds


@pytest.mark.parametrize("rounds", ROUNDS)
def test_damaged_sql(rounds):
    texts = [table[3] for table in recordings.load("first-1.20.3")["tables"]]
    texts += [case["sql"] for case in fleet.cases("second").values()]
    texts += ["CREATE TABLE a (x INT); CREATE TABLE b LIKE a (EXCLUDING ALL); USE CATALOG c"] * 5
    texts += ["USE c.d; CREATE TABLE a (x INT); ALTER TABLE a RENAME TO b"] * 5
    read = 0
    for seed in range(rounds):
        chance, session = random.Random(seed), ddl.Session()
        with contextlib.suppress(ddl.SqlError):
            session.run(damaged(chance.choice(texts), chance))
            read += 1
        for table in session.tables.values():
            with contextlib.suppress(connectors.UnknownDataset):
                assert all(d.name for d in connectors.datasets(table.options, "db", "t"))
    assert rounds / 10 < read < rounds


def after_two_sources(description):
    sources = [{"id": side, "description": "Source: x"} for side in "lr"]
    node = {"id": "v", "description": f"{description}<br/>+- t[9]: Writer<br/>", "inputs": sources}
    return {"jid": "id", "name": "j", "state": "RUNNING", "plan": {"nodes": [*sources, node]}}


# Time that grew with the square of these lengths would run into the tests' time limit.
@pytest.mark.slow
@pytest.mark.parametrize("piece", ["(", "'", "a", "a, ", "], x=[", "//b:", "< COMMENT "])
def test_long_runs_of_one_piece(piece):
    text = piece * (200_000 // len(piece))
    for kind in ("Calc", "Join", "LookupJoin", "WindowAggregate"):
        operator = f"[3]:{kind}(table=[c.d.t], joinType=[Inner], select=[{text}])"
        assert publish(after_two_sources(operator), ddl.Session())
    for sql in (f"CREATE TABLE t (a {text})", f"CREATE TABLE t WITH ('url'='jdbc:x:{text}')"):
        with contextlib.suppress(ddl.SqlError):
            assert ddl.parse_table(sql)


def test_a_lookup_that_names_no_table():
    assert publish(after_two_sources("[3]:LookupJoin(select=[a])"), ddl.Session())


def test_limits():
    with pytest.raises(ddl.SqlError, match="longer than 8 MB"):
        ddl.parse_table(" " * (tokens.MAX_LENGTH + 1))
    with pytest.raises(PlanError, match="longer than 1000 operators"):
        descriptions.chain("<br/>".join(["a", *("   " * n + "+- a" for n in range(1001))]))
    with pytest.raises(PlanError, match="longer than 16 MB"):
        graph.operators([graph.Node("v", "v", [Line("a" * (graph.MAX_LENGTH + 1), None)], [])])
    with pytest.raises(PlanError, match="more than 10,000 operators"):
        graph.operators([graph.Node("v", "v", [Line("a", None)] * (graph.MAX_OPERATORS + 1), [])])
