"""A made-up Flink cluster that streams the sample shop's orders. Its plans use Flink's syntax."""

import hashlib
import html
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from metadata_assets.core.model.aspects import Json
from metadata_assets.demo.flink_replay import Replay

LATE_JOB_SECONDS = 90
"""The delay after which one more job is submitted, for the sensor to find."""

SETTINGS = {"*": {"sinks_in": ["hive"]}}
"""The recipe's `jobs`. The plan of a named job does not say which catalog a sink is in."""

_MYSQL = "'connector' = 'mysql-cdc', 'database-name' = 'shop', 'table-name' = '{}'"
_TOPIC = "'connector' = 'upsert-kafka', 'topic' = '{}'"
_JDBC = "'connector' = 'jdbc', 'url' = 'jdbc:{}', 'table-name' = '{}'"
_TABLES = {
    "shop_orders": (
        "order_id BIGINT, customer_id BIGINT, status STRING, amount DECIMAL(10, 2), "
        "currency STRING, created_at TIMESTAMP(3)",
        _MYSQL.format("orders"),
    ),
    "shop_payments": (
        "payment_id BIGINT, order_id BIGINT, amount DECIMAL(10, 2)",
        _MYSQL.format("payments"),
    ),
    "customers": (
        "customer_id BIGINT, country STRING",
        _JDBC.format("mysql://shop/shop", "customers"),
    ),
    "orders": (
        "id BIGINT, country STRING, total DECIMAL(10, 2), placed_at TIMESTAMP(3)",
        _TOPIC.format("orders"),
    ),
    "revenue": (
        "country STRING, sale_date DATE, revenue DECIMAL(38, 2)",
        _JDBC.format("postgresql://reports/reports", "daily_revenue"),
    ),
    "underpaid": ("order_id BIGINT, missing DECIMAL(11, 2)", _TOPIC.format("underpaid-orders")),
}
_ORDERS = "TableSourceScan(table=[[hive, shop, orders]], fields=[id, country, total, placed_at])"
# Each job is a list of operator chains. Its last chain takes the others as inputs.
_JOBS = {
    "publish-orders": [
        [
            "[1]:TableSourceScan(table=[[hive, shop, shop_orders]], "
            "fields=[order_id, customer_id, status, amount, currency, created_at])",
            "[2]:Calc(select=[order_id, customer_id, amount, created_at], "
            "where=[(status <> 'returned')])",
            "[3]:LookupJoin(table=[hive.shop.customers], joinType=[LeftOuterJoin], "
            "lookup=[customer_id=customer_id], "
            "select=[order_id, customer_id, amount, created_at, customer_id0, country])",
            "[4]:Calc(select=[order_id, country, amount, created_at])",
            "orders[5]: Writer",
        ]
    ],
    "daily-revenue": [
        [f"[6]:{_ORDERS}", "[7]:Calc(select=[country, CAST(placed_at AS DATE) AS $f1, total])"],
        [
            "[9]:GroupAggregate(groupBy=[country, $f1], "
            "select=[country, $f1, SUM_RETRACT(total) AS EXPR$2])",
            "[10]:Sink(table=[hive.shop.revenue], fields=[country, $f1, EXPR$2])",
        ],
    ],
    "find-underpaid-orders": [
        [f"[11]:{_ORDERS}", "[12]:Calc(select=[id, total])"],
        [
            "[14]:TableSourceScan(table=[[hive, shop, shop_payments]], "
            "fields=[payment_id, order_id, amount])",
            "[15]:Calc(select=[order_id, amount])",
        ],
        [
            "[17]:Join(joinType=[InnerJoin], where=[((id = order_id) AND (amount < total))], "
            "select=[id, total, order_id, amount])",
            "[18]:Calc(select=[id, (total - amount) AS EXPR$1])",
            "underpaid[19]: Writer",
        ],
    ],
}


@contextmanager
def cluster() -> Iterator[Json]:
    """Serves the cluster, and gives a recipe's `connection` to it."""
    *running, late = _JOBS
    jobs = [_job(name) for name in running]
    tables = [
        ["hive", "shop", name, f"CREATE TABLE `{name}` ({columns}) WITH ({options})"]
        for name, (columns, options) in _TABLES.items()
    ]
    catalogs = {"hive": [["type", "hive"]]}
    recording = {"version": "1.20.3", "catalogs": catalogs, "tables": tables, "jobs": jobs}
    submission = threading.Timer(LATE_JOB_SECONDS, lambda: jobs.append(_job(late)))
    submission.start()
    try:
        with Replay(recording) as replay:
            yield replay.connection
    finally:
        submission.cancel()


def _job(name: str) -> Json:
    nodes: list[Json] = []
    for lines in _JOBS[name]:
        indents = ["", *("   " * depth + "+- " for depth in range(len(lines) - 1))]
        rows = zip(indents, map(html.escape, lines), strict=True)
        description = "".join(f"{indent}{line}<br/>" for indent, line in rows)
        nodes.append({"id": _id(description), "parallelism": 2, "description": description})
    nodes[-1]["inputs"] = [{"num": num, "id": node["id"]} for num, node in enumerate(nodes[:-1])]
    times = {"start-time": int(time.time() * 1000), "end-time": -1, "duration": 0}
    plan = {"type": "STREAMING", "nodes": nodes}
    job = {"jid": _id(name), "name": name, "state": "RUNNING", "plan": plan, **times}
    checkpoints = {"mode": "exactly_once", "interval": 60_000}
    return {"job": job, "checkpoints": checkpoints, "metrics": {}}


def _id(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
