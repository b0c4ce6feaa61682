"""Submits generated jobs to a real cluster and records its answers, for `flink_accuracy` to score.

    python -m benchmarks.flink_generate VERSION SEED FILE [--first 0] [--jobs 500] [--minutes N]

A job is cancelled once the cluster has its plan.
"""

import argparse
import math
import re
import string
import time
from pathlib import Path

from benchmarks.flink_generator.jobs import generate
from benchmarks.flink_generator.relations import source_tables
from benchmarks.flink_record import record_catalogs, save
from tests.services.flink import RELEASES, flink_cluster
from tests.services.kafka import kafka_broker
from tests.services.postgres import postgres_server
from tests.sources.flink import fleet


def record_job(flink, job, variables):
    statements = [string.Template(sql).safe_substitute(variables) for sql in job.statements]
    job_id = flink.submit("USE hub.gen", *statements, settings=job.settings)
    details = flink.get(f"/jobs/{job_id}")
    flink.cancel(job_id, wait=False)
    entry = {"case": job.name, "job": details, "checkpoints": None, "metrics": {}}
    return entry | {"expected": job.expected}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", choices=RELEASES)
    parser.add_argument("seed", type=int)
    parser.add_argument("file", type=Path)
    parser.add_argument("--first", type=int, default=0, help="the number of the first job")
    parser.add_argument("--jobs", type=int, default=500, help="how many Flink has to accept")
    parser.add_argument("--minutes", type=float, default=math.inf, help="submit no job after that")
    arguments = parser.parse_args()
    deadline = time.monotonic() + 60 * arguments.minutes
    with (
        flink_cluster(arguments.version, workers=False) as flink,
        kafka_broker() as kafka,
        postgres_server() as postgres,
    ):
        variables = fleet.variables(flink, kafka, postgres)
        flink.sql("CREATE CATALOG hub WITH ('type'='shared')", "CREATE DATABASE hub.gen")
        for table in source_tables(arguments.seed):
            flink.sql("USE hub.gen", string.Template(table.ddl).substitute(variables))
            (flink.directory / "data" / table.relation.sql).mkdir(parents=True)
            if table.connector == "kafka":
                kafka.create_topic(f"gen.{table.relation.sql}")
        entries, number = [], arguments.first
        while len(entries) < arguments.jobs and time.monotonic() < deadline:
            job = generate(arguments.seed, number)
            number += 1
            try:
                entries.append(record_job(flink, job, variables))
            except RuntimeError as error:
                cause = re.findall(r"(?m)^Caused by: (.*)", str(error)) or [str(error)]
                print(f"Flink refused {job.name}: {cause[-1][:200]}", flush=True)
        save(arguments.file, flink, record_catalogs(flink), entries)
        print(f"Recorded {len(entries)} jobs. The next is number {number}.")


if __name__ == "__main__":
    main()
