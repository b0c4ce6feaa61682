"""Submits generated jobs to a real cluster and records its answers, for `flink_accuracy` to score.

    python -m benchmarks.flink_generate VERSION SEED FILE [--scripts] [--first 0] [--jobs 500]

A job is cancelled once the cluster has its plan. With `--scripts`, the jobs are named and use only
temporary tables, and the recording has each one's script.
"""

import argparse
import math
import re
import string
import time
from pathlib import Path

from benchmarks.flink_generator import jobs, scripts
from benchmarks.flink_generator.relations import source_tables
from benchmarks.flink_record import record_catalogs, save
from tests.services.flink import RELEASES, flink_cluster
from tests.services.kafka import kafka_broker
from tests.services.postgres import postgres_server
from tests.sources.flink import fleet


def record_job(flink, job, variables, with_script):
    statements = [string.Template(sql).safe_substitute(variables) for sql in job.statements]
    placeholder = re.compile("|".join(map(re.escape, scripts.PLACEHOLDERS)))
    filled = [placeholder.sub(scripts.VARIABLES["stage"], sql) for sql in statements]
    job_id = flink.submit(*filled, settings=job.settings)
    details = flink.get(f"/jobs/{job_id}")
    flink.cancel(job_id, wait=False)
    entry = {"case": job.name, "job": details, "checkpoints": None, "metrics": {}}
    script = {"script": ";\n".join(statements) + ";\n"} if with_script else {}
    return entry | script | {"expected": job.expected}


def prepare(flink, kafka, variables, tables):
    """Makes the catalog with these tables, and the folders and topics that jobs read."""
    flink.sql("CREATE CATALOG IF NOT EXISTS hub WITH ('type'='shared')")
    flink.sql("CREATE DATABASE hub.gen", "CREATE DATABASE hub.dwd")
    for table in tables:
        flink.sql("USE hub.gen", string.Template(table.ddl).substitute(variables))
    for name in [table.relation.sql for table in tables] or scripts.SOURCE_NAMES:
        (flink.directory / "data" / name).mkdir(parents=True)
        kafka.create_topic(f"gen.{name}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", choices=RELEASES)
    parser.add_argument("seed", type=int)
    parser.add_argument("file", type=Path)
    parser.add_argument("--scripts", action="store_true", help="named jobs on temporary tables")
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
        prepare(flink, kafka, variables, [] if arguments.scripts else source_tables(arguments.seed))
        generate = scripts.generate if arguments.scripts else jobs.generate
        entries, number = [], arguments.first
        while len(entries) < arguments.jobs and time.monotonic() < deadline:
            job = generate(arguments.seed, number)
            number += 1
            try:
                entries.append(record_job(flink, job, variables, arguments.scripts))
            except RuntimeError as error:
                cause = re.findall(r"(?m)^Caused by: (.*)", str(error)) or [str(error)]
                print(f"Flink refused {job.name}: {cause[-1][:200]}", flush=True)
        save(arguments.file, flink, record_catalogs(flink), entries)
        print(f"Recorded {len(entries)} jobs. The next is number {number}.")


if __name__ == "__main__":
    main()
