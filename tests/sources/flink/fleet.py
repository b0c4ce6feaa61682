"""Runs the jobs in jobs/*.yml on a real cluster, against a real broker and Postgres."""

import json
import re
import string
from pathlib import Path

import yaml

from tests.services.flink import wait_until

FOLDER = Path(__file__).with_name("jobs")
EMPTY_FOLDERS = ["bus", "tram", "cal", "bus_back", "tram_back", "stops", "halts", "zones"]
DATASETS = {
    **{name: f"file:data/{name}" for name in EMPTY_FOLDERS},
    "taps": "datagen:fleet.taps",
    "alarms": "datagen:fleet.alarms",
    "trips": "kafka:fleet.trips",
    "tips": "kafka:fleet.tips",
    "fx": "kafka:fx-rates",
    "pings": "kafka:car_pings",
    "drivers": "postgres:depot.public.drivers",
    "cars": "postgres:depot.garage.cars",
    "shifts": "file:data/shifts",
    "fines": "file:data/fines",
    "days": "file:data/days",
}
POSTGRES_TABLES = [
    "CREATE SCHEMA garage",
    "CREATE SCHEMA report",
    "CREATE TABLE drivers (id bigint PRIMARY KEY, name text, city text, rating float8)",
    "CREATE TABLE garage.cars (id bigint, driver_id bigint, name text, seats int)",
    "CREATE TABLE report.euro_fares (id bigint PRIMARY KEY, euro float8)",
    "CREATE TABLE report.owners (driver text, car text, seats int)",
    "INSERT INTO drivers VALUES (1, 'a', 'Oslo', 4.5)",
    "INSERT INTO garage.cars VALUES (7, 1, 'van', 8)",
]
FILES = {
    "shifts/dt=2024-05-01": {"id": 1, "driver_id": 1, "hours": 8, "name": "early"},
    "fines": {"id": 1, "driver_id": 1, "amount": 30, "name": "parking"},
    "days": {"dt": "2024-05-01", "holiday": True, "label": "May Day"},
}


def cases(name):
    return yaml.safe_load((FOLDER / f"{name}.yml").read_text(encoding="utf-8"))


def expected(case):
    """A case's labels in the form that recordings have."""
    datasets = DATASETS | case.get("datasets", {})
    facts = {"inputs": set(), "outputs": set(), "edges": set(), "columns": set(), "hidden": ()}
    for table, columns in case["writes"].items():
        output = datasets.get(table, f"blackhole:mart.{table}")
        inputs = {datasets[name] for name in columns["from"].split()}
        facts["inputs"] |= inputs
        facts["outputs"].add(output)
        facts["edges"] |= {f"{name} > {output}" for name in inputs}
        for column in columns.keys() - {"from"}:
            origins = (origin.split(".") for origin in columns[column].split())
            facts["columns"] |= {f"{datasets[t]}#{c} > {output}#{column}" for t, c in origins}
    if "keys" in case:
        keys = (key.split(".") for key in case["keys"].split())
        facts["read"] = {f"{datasets[table]}#{column}" for table, column in keys}
        facts["read"] |= {link.partition(" > ")[0] for link in facts["columns"]}
    return {kind: sorted(values) for kind, values in facts.items()}


def variables(flink, kafka, postgres):
    """What `$kafka` and the like stand for in a job's SQL."""
    broker = f"'properties.bootstrap.servers'='{kafka.bootstrap}'"
    login = f"'username'='{postgres.username}', 'password'='{postgres.password}'"
    server = f"jdbc:postgresql://{postgres.host_port}"
    return {
        "kafka": f"'connector'='kafka', {broker}, 'format'='json', "
        "'scan.startup.mode'='earliest-offset'",
        "upsert": f"'connector'='upsert-kafka', {broker}, "
        "'key.format'='json', 'value.format'='json'",
        "jdbc": f"'connector'='jdbc', 'url'='{server}/depot', {login}",
        "files": "'connector'='filesystem', 'format'='json'",
        "blackhole": "'connector'='blackhole'",
        "data": (flink.directory / "data").as_uri(),
        "postgres": server,
        "login": login,
    }


class Fleet:
    """The tables of jobs/setup.sql, with topics, rows and files behind them."""

    def __init__(self, flink, kafka, postgres):
        self.flink, self.kafka, self.data = flink, kafka, flink.directory / "data"
        postgres.drop_database("depot")
        self.database = postgres.create_database("depot")
        self.database.execute(*POSTGRES_TABLES)
        self._create_topics(DATASETS.values())
        for folder, row in FILES.items():
            (self.data / folder).mkdir(parents=True)
            (self.data / folder / "rows.json").write_text(json.dumps(row))
        for folder in EMPTY_FOLDERS:
            (self.data / folder).mkdir()
        self._variables = variables(flink, kafka, postgres)
        flink.sql(*self._statements((FOLDER / "setup.sql").read_text()))

    def _create_topics(self, datasets):
        topics = {name.removeprefix("kafka:") for name in datasets if name.startswith("kafka:")}
        for topic in topics - self.kafka.admin().list_topics(timeout=60).topics.keys():
            self.kafka.create_topic(topic)

    def _statements(self, script):
        """A statement ends with its line, except inside a statement set."""
        script = string.Template(script).substitute(self._variables)
        return re.findall(r"(?s)\s*(EXECUTE STATEMENT SET.*|.+?)(?:;\n|\Z)", script)

    def start(self, name, case):
        """Submits the job, and waits until it has finished or is reading. Returns its id."""
        self._create_topics(case.get("datasets", {}).values())
        if "datastream" in case:
            job_id = self.flink.copy_topics(name, self.kafka.bootstrap, *case["datastream"])
        else:
            job_id = self.flink.submit("USE hub.fleet", *self._statements(case["sql"]))
        batch = self.flink.get(f"/jobs/{job_id}/plan")["plan"].get("type") == "BATCH"
        self.flink.wait_for(job_id, "FINISHED", *([] if batch else ["RUNNING"]))
        if "topics" in case:
            wait_until(lambda: sum(map(len, self.metrics(job_id).values())) >= case["topics"], name)
        return job_id

    def metrics(self, job_id):
        """By vertex, one metric for each topic partition that it reads."""
        found = {}
        for vertex in self.flink.get(f"/jobs/{job_id}")["vertices"]:
            metrics = self.flink.get(f"/jobs/{job_id}/vertices/{vertex['id']}/subtasks/metrics")
            if names := [m["id"] for m in metrics if m["id"].endswith(".currentOffset")]:
                found[vertex["id"]] = sorted(names)
        return found
