"""Small clusters for what no recording shows: faults, restarts, odd names and sheer numbers."""

import hashlib
import html

from metadata_assets.demo.flink_replay import Replay

START = 1_714_521_600_000


class Cluster(Replay):
    """Remembers what it is asked. `fault(path)` may give an answer in place of the true one."""

    def __init__(self, recording):
        super().__init__(recording)
        self.jobs = recording["jobs"]
        self.requests, self.statements = [], []
        self.fault = lambda path: None

    def answer(self, method, path, body, authorization):
        self.requests.append((path, authorization))
        if path.endswith("/statements"):
            self.statements.append(body["statement"])
        return self.fault(path) or super().answer(method, path, body, authorization)


def cluster(*jobs, tables=(), catalogs=()):
    """Besides these, the catalog `hub` has a table for each of the topics a, b and c."""
    return Cluster(
        {
            "version": "1.20.3",
            "catalogs": {"hub": [["type", "generic_in_memory"]], **dict(catalogs)},
            "tables": [*map(topic, "abc"), *tables],
            "jobs": list(jobs),
        }
    )


def table(path, options, columns="id BIGINT, note STRING"):
    pairs = ", ".join(f"'{key}' = '{value}'" for key, value in options.items())
    return [*path.split(".", 2), f"CREATE TABLE t ({columns}) WITH ({pairs})"]


def topic(name):
    return table(f"hub.db.{name}", {"connector": "kafka", "topic": name})


def job(name, *chain, state="RUNNING", start=START, topics=()):
    """A job of one vertex, whose metrics show these topics."""
    job_id = hashlib.sha256(f"{name}{start}".encode()).hexdigest()[:32]
    node = {"id": "v1", "parallelism": 1, "description": html.escape(" -> ".join(chain))}
    end = start + 5000 if state in ("FINISHED", "FAILED", "CANCELED") else -1
    details = {"jid": job_id, "name": name, "state": state, "start-time": start, "end-time": end}
    details |= {"duration": 5000, "plan": {"type": "STREAMING", "nodes": [node]}}
    metrics = [f"Source.KafkaSourceReader.topic.{t}.partition.0.currentOffset" for t in topics]
    return {"job": details, "checkpoints": None, "metrics": {"v1": metrics}}


def scan_of(path, more=""):
    return (
        f"[1]:TableSourceScan(table=[[{', '.join(path.split('.', 2))}]], fields=[id, note]{more})"
    )


def copy(name, source="a", sink="b", **more):
    """A job that copies one table to another. A bare name is a table of `hub.db`."""
    source, sink = (path if "." in path else f"hub.db.{path}" for path in (source, sink))
    return job(name, scan_of(source), f"[2]:Sink(table=[{sink}], fields=[id, note])", **more)
