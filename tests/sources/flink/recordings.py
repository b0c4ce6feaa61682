"""Recordings of real clusters, in the form that `metadata_assets.demo.flink_replay` plays.

Each job also has its `case` and, model-labelled, what is `expected` of it:

    inputs, outputs   datasets as "platform:name"
    edges             "input > output"
    columns           "input#column > output#column"
    read              optionally, every "input#column" that the result depends on
    mentioned         optionally, the columns that the SQL names and the planner may drop
    hidden            the datasets that no response identifies
"""

import json
from pathlib import Path

FOLDER = Path(__file__).with_name("captures")
JOB_KEYS = {"jid", "name", "state", "start-time", "end-time", "duration", "job-type"}
JOB_KEYS |= {"maxParallelism", "plan", "stream-graph"}
NODE_KEYS = {"id", "parallelism", "description", "inputs", "job_vertex_id"}


def names():
    return sorted(file.stem for file in FOLDER.glob("*.json"))


def load(name, *cases):
    """The recording, with only these cases if any are named."""
    recording = json.loads((FOLDER / f"{name}.json").read_text(encoding="utf-8"))
    recording["jobs"] = [job for job in recording["jobs"] if not cases or job["case"] in cases]
    return recording


def save(path, recording):
    """One table or job a line, without the parts of a response that nobody reads."""
    for entry in recording["jobs"]:
        job = entry["job"] = {key: entry["job"][key] for key in entry["job"] if key in JOB_KEYS}
        for graph in filter(None, (job.get("plan"), job.get("stream-graph"))):
            graph["nodes"] = [
                {k: node[k] for k in node if k in NODE_KEYS} for node in graph["nodes"]
            ]

    def text(value):
        if isinstance(value, list):
            return (
                "[\n" + ",\n".join(json.dumps(item, ensure_ascii=False) for item in value) + "\n]"
            )
        return json.dumps(value, ensure_ascii=False)

    parts = (f'"{key}": {text(value)}' for key, value in recording.items())
    path.write_text("{\n" + ",\n".join(parts) + "\n}\n", encoding="utf-8")
