"""Records the plans of tests/sources/flink/jobs/traps.yml, each with its script.

python -m benchmarks.flink_record_traps VERSION
"""

import argparse
import re
import string

from benchmarks.flink_record import record_catalogs, save
from tests.services.flink import RELEASES, flink_cluster
from tests.services.kafka import kafka_broker
from tests.services.postgres import postgres_server
from tests.sources.flink import fleet, recordings

QUESTIONS = [
    *(
        f"{command} `hub`.`p`.`mat`"
        for command in ("SHOW CREATE TABLE", "SHOW CREATE MATERIALIZED TABLE", "DESCRIBE")
    ),
    *(
        f"SHOW CREATE TABLE `house`.`default`.`stock${part}`"
        for part in ("audit_log", "ro", "snapshots")
    ),
]


def record_case(flink, name, script):
    before = {job["jid"] for job in flink.get("/jobs/overview")["jobs"]}
    flink.sql(*filter(None, re.split(r";\n", script)))
    jobs = sorted(flink.get("/jobs/overview")["jobs"], key=lambda job: job["start-time"])
    for job_id in (job["jid"] for job in jobs if job["jid"] not in before):
        job = flink.get(f"/jobs/{job_id}")
        yield {"case": name, "job": job, "checkpoints": None, "metrics": {}, "script": script}
        flink.cancel(job_id, wait=False)


def answer(flink, statement):
    try:
        return flink.sql(statement)
    except RuntimeError as error:
        return re.findall(r"(?m)^Caused by: [\w.$]+: (.*)", str(error))[-1]


def record(flink, kafka, postgres):
    variables = fleet.variables(flink, kafka, postgres)
    for topic in ("src", "out", "s2", "s3", "eu", "live", "raw_sales", "staging"):
        kafka.create_topic(f"p.{topic}")
    flink.sql("CREATE CATALOG IF NOT EXISTS hub WITH ('type'='shared')")
    flink.sql("CREATE DATABASE hub.p", "CREATE DATABASE hub.staging")
    jobs = []
    for name, case in fleet.cases("traps").items():
        if case.get("only", flink.version) == flink.version:
            script = "USE hub.p;\n" + string.Template(case["sql"]).substitute(variables)
            try:
                jobs += record_case(flink, name, script)
            except RuntimeError as error:
                print(f"{name} did not run: {str(error)[-500:]}", flush=True)
    answers = {"answers": {statement: answer(flink, statement) for statement in QUESTIONS}}
    file = recordings.FOLDER / "traps" / f"{RELEASES[flink.version]}.json"
    save(file, flink, record_catalogs(flink) | answers, jobs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", choices=RELEASES)
    with (
        flink_cluster(parser.parse_args().version, workers=False) as flink,
        kafka_broker() as kafka,
        postgres_server() as postgres,
    ):
        record(flink, kafka, postgres)


if __name__ == "__main__":
    main()
