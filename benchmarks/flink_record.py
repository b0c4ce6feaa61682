"""Runs a set of jobs on a real cluster and records its answers, for `flink_accuracy` to score.

    python -m benchmarks.flink_record VERSION SET [SET ...]

A set is a file in tests/sources/flink/jobs.
"""

import argparse
import contextlib
import json
import re

from tests.services.flink import RELEASES, flink_cluster
from tests.services.kafka import kafka_broker
from tests.services.postgres import postgres_server
from tests.sources.flink import fleet, recordings


def record_job(cluster, name, case):
    flink = cluster.flink
    job_id = cluster.start(name, case)
    entry = {"case": name, "job": flink.get(f"/jobs/{job_id}"), "checkpoints": None}
    with contextlib.suppress(RuntimeError):
        entry["checkpoints"] = flink.get(f"/jobs/{job_id}/checkpoints/config")
    entry |= {"metrics": cluster.metrics(job_id), "expected": fleet.expected(case)}
    flink.cancel(job_id)
    return entry


def record_catalogs(flink):
    catalogs, tables = {}, []
    for (catalog,) in flink.sql("SHOW CATALOGS"):
        catalogs[catalog] = None
        with contextlib.suppress(RuntimeError):
            catalogs[catalog] = flink.sql(f"DESCRIBE CATALOG EXTENDED `{catalog}`")
        for (database,) in flink.sql(f"SHOW DATABASES IN `{catalog}`"):
            listed = [table for (table,) in flink.sql(f"SHOW TABLES FROM `{catalog}`.`{database}`")]
            # A Postgres catalog also answers to a table's name without its schema.
            for table in sorted({*listed, *(name.removeprefix("public.") for name in listed)}):
                with contextlib.suppress(RuntimeError):  # A view.
                    rows = flink.sql(f"SHOW CREATE TABLE `{catalog}`.`{database}`.`{table}`")
                    tables.append([catalog, database, table, rows[0][0]])
    return {"catalogs": catalogs, "tables": tables}


def save(file, flink, catalogs, jobs):
    """Writes a recording without this machine's ports and folders."""
    text = json.dumps({"version": RELEASES[flink.version], **catalogs, "jobs": jobs})
    text = re.sub(r"127\.0\.0\.1:\d+", "localhost:1", text.replace(str(flink.directory), ""))
    recordings.save(file, json.loads(text))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", choices=RELEASES)
    parser.add_argument("sets", nargs="+")
    arguments = parser.parse_args()
    version = arguments.version
    with flink_cluster(version) as flink, kafka_broker() as kafka, postgres_server() as postgres:
        cluster = fleet.Fleet(flink, kafka, postgres)
        for name in arguments.sets:
            jobs = []
            for case_name, case in fleet.cases(name).items():
                try:
                    if case.get("only", version) == version:
                        jobs.append(record_job(cluster, case_name, case))
                except (RuntimeError, TimeoutError) as error:
                    print(f"{case_name} did not run: {error}", flush=True)
            file = recordings.FOLDER / f"{name}-{RELEASES[version]}.json"
            save(file, flink, record_catalogs(flink), jobs)
            print(f"{name}: recorded {len(jobs)} jobs", flush=True)


if __name__ == "__main__":
    main()
