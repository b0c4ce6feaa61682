"""`flink_metadata`: flows, jobs and runs, under the URNs that the official source gives them."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from metadata_assets.core.chunks import chunks
from metadata_assets.core.model import urn
from metadata_assets.core.model.aspects import Json, audit_stamp
from metadata_assets.core.model.proposal import Batch, Proposal
from metadata_assets.core.redaction import redact
from metadata_assets.sources.base import SourceContext
from metadata_assets.sources.flink import snapshot
from metadata_assets.sources.flink.config import STOPPED, FlinkConfig
from metadata_assets.sources.flink.snapshot import JobRun, Lineage, Output, SourceColumn

PLATFORM = "flink"
BATCH_SIZE = 1000
RESULTS = {"FINISHED": "SUCCESS", "FAILED": "FAILURE", "CANCELED": "SKIPPED", STOPPED: "SKIPPED"}
PROCESS_TYPES = {"BATCH": "BATCH_SCHEDULED", "STREAMING": "STREAMING"}


class Task(NamedTuple):
    """A job, a vertex or a sink that is published as one DataJob."""

    name: str
    description: str
    properties: dict[str, str]
    inputs: Sequence[str]
    outputs: Sequence[Output]
    keys: Sequence[SourceColumn]
    after: Sequence[str] = ()


def read(config: FlinkConfig, context: SourceContext) -> Iterator[Batch]:
    found = snapshot.require(context.notes, snapshot.LINEAGE)
    for failure in found.failures:
        context.report.fail(failure)
    lineages = [run.lineage for run in found.runs if run.lineage]
    datasets = {name for lineage in lineages for name in (*lineage.inputs, *lineage.output_urns)}
    records = [_dataset_key(name) for name in sorted(datasets)]
    flows = {name: Flow(config, run) for name, run in found.flows.items()}
    for flow in flows.values():
        records += flow.records()
        context.report.partly_read.update(flow.partly_read())
    runs = found.runs if config.include_run_history else []
    for run in runs:
        records += flows[run.key].run_records(run)
    context.report.source.update(flows_emitted=len(flows), dpis_emitted=len(runs))
    for number, chunk in enumerate(chunks(records, BATCH_SIZE), 1):
        yield Batch(chunk, progress=min(number * BATCH_SIZE / len(records), 1))


class Flow:
    """Makes the records of one Flink job: its DataFlow, its DataJobs and its runs."""

    def __init__(self, config: FlinkConfig, run: JobRun) -> None:
        self._config, self._run = config, run
        instance = config.platform_instance
        self._platform = {"platform": urn.platform(PLATFORM)}
        if instance:
            name = urn.make("dataPlatformInstance", urn.platform(PLATFORM), urn.escape(instance))
            self._platform["instance"] = name
        self._tasks = _tasks(config.operator_granularity, run)
        # Names are shortened until the URNs fit. A default job name lists every sink, and a
        # DataJob's URN holds it twice.
        for length in (None, 100, 10):
            self._length = length
            name = self._shortened(run.key)
            flow_id = urn.escape(f"{instance}.{name}" if instance else name)
            self.urn = urn.make("dataFlow", PLATFORM, flow_id, config.env)
            if not any(urn.problem(self._task_urn(task.name)) for task in self._tasks):
                break

    def _shortened(self, name: str) -> str:
        if name and (self._length is None or len(name) <= self._length):
            return name
        return f"{name[: self._length]}_{_digest(name)[:12]}"

    def _task_urn(self, name: str) -> str:
        return urn.make("dataJob", self.urn, urn.escape(self._shortened(name)))

    def partly_read(self) -> list[str]:
        """Lists the flow and its DataJobs, if the job's lineage is missing or incomplete."""
        lineage = self._run.lineage
        is_whole = lineage and not (lineage.unresolved or lineage.untraced)
        if is_whole or not self._config.include_lineage:
            return []
        return [self.urn, *(self._task_urn(task.name) for task in self._tasks)]

    def records(self) -> Iterator[Proposal]:
        run = self._run
        kind = run.properties.get("job_type", "").title()
        properties = {"job_state": run.state, "flink_version": run.flink_version, **run.properties}
        place = {"deployment": run.deployment, "namespace": run.namespace}
        properties |= {label: name for label, name in place.items() if name}
        description = f"Flink {kind} job" if kind else "Flink job"
        yield Proposal.of(self.urn, "dataFlowInfo", self._info(run.name, description, properties))
        yield from self._common(self.urn, [])
        for task in self._tasks:
            name = self._task_urn(task.name)
            info = self._info(task.name, task.description, task.properties)
            info |= {"type": {"string": "COMMAND"}, "flowUrn": self.urn}
            yield Proposal.of(name, "dataJobInfo", info)
            yield from self._common(name, [self.urn])
            if run.lineage:  # Where it could not be read, that of an earlier scan stays.
                yield Proposal.of(name, "dataJobInputOutput", self._input_output(task))

    def _info(self, name: str, description: str, properties: dict[str, str]) -> Json:
        return {
            "name": name,
            "description": description,
            "externalUrl": self._run.link,
            "customProperties": {"flink_job_id": self._run.id, **properties},
            "env": self._config.env,
        }

    def _common(self, name: str, parents: list[str]) -> Iterator[Proposal]:
        path = filter(None, [self._platform.get("instance"), *parents])
        yield Proposal.of(name, "status", {"removed": False})
        yield Proposal.of(name, "dataPlatformInstance", self._platform)
        yield Proposal.of(name, "browsePathsV2", {"path": [{"id": p, "urn": p} for p in path]})

    def _input_output(self, task: Task) -> Json:
        links: dict[str, set[str]] = {}
        for output in task.outputs:
            for column, origins in output.columns.items():
                fields = links.setdefault(urn.schema_field(output.urn, column), set())
                fields.update(urn.schema_field(*origin) for origin in origins)
        keys = {urn.schema_field(*key) for key in task.keys}.difference(*links.values())
        return {
            "inputDatasets": sorted(task.inputs),
            "outputDatasets": sorted({output.urn for output in task.outputs}),
            "inputDatajobs": [self._task_urn(name) for name in task.after],
            "inputDatasetFields": sorted(keys),
            "fineGrainedLineages": [
                {
                    "upstreamType": "FIELD_SET",
                    "upstreams": sorted(upstreams),
                    "downstreamType": "FIELD",
                    "downstreams": [column],
                    "confidenceScore": 1.0,
                }
                for column, upstreams in links.items()
            ],
        }

    def run_records(self, run: JobRun) -> Iterator[Proposal]:
        title = f"{run.key}_{run.start}"
        key = {"cluster": self._config.env, "id": title, "orchestrator": PLATFORM}
        name = urn.make("dataProcessInstance", _digest(json.dumps(key, separators=(",", ":"))))
        properties: Json = {
            "name": title,
            "customProperties": {"flink_job_id": run.id, "job_state": run.state},
            "externalUrl": run.link,
            "created": audit_stamp(max(run.start, 0), "urn:li:corpuser:datahub"),
        }
        if kind := PROCESS_TYPES.get(run.properties.get("job_type", "")):
            properties["type"] = kind
        of_flow = self._config.operator_granularity == "sink"
        parent = self.urn if of_flow else self._task_urn(self._tasks[0].name)
        relationships = {"parentTemplate": parent, "upstreamInstances": []}
        yield Proposal.of(name, "dataProcessInstanceProperties", properties)
        yield Proposal.of(name, "dataProcessInstanceRelationships", relationships)
        yield Proposal.of(name, "dataPlatformInstance", self._platform)
        if run.lineage:
            inputs, outputs = sorted(run.lineage.inputs), run.lineage.output_urns
            yield Proposal.of(name, "dataProcessInstanceInput", {"inputs": inputs})
            yield Proposal.of(name, "dataProcessInstanceOutput", {"outputs": outputs})
        whole_table = {"partitionSpec": {"partition": "FULL_TABLE_SNAPSHOT", "type": "FULL_TABLE"}}
        for event in _events(run):
            yield Proposal.of(name, "dataProcessInstanceRunEvent", event | whole_table)


def _events(run: JobRun) -> Iterator[Json]:
    if run.start > 0:
        yield {"timestampMillis": run.start, "status": "STARTED"}
    if run.state in RESULTS and run.end > 0:
        result = {"type": RESULTS[run.state], "nativeResultType": PLATFORM}
        duration = {"durationMillis": run.end - run.start} if run.start > 0 else {}
        yield {"timestampMillis": run.end, "status": "COMPLETE", "result": result, **duration}


def _tasks(granularity: str, run: JobRun) -> list[Task]:
    """Splits a job into tasks. A job without vertices or known sinks is one task."""
    lineage = run.lineage or Lineage()
    if granularity == "vertex" and run.vertices:
        return _vertex_tasks(run, lineage)
    properties = {"operator_count": str(len(run.vertices))}
    description = f"Coalesced Flink job operators for {run.name}"
    if granularity == "sink" and lineage.outputs:
        tasks = [_sink_task(run, lineage, name) for name in lineage.output_urns]
        others = sorted(lineage.inputs.keys() - {name for task in tasks for name in task.inputs})
        if others and any(end.side == "outputs" for end in lineage.unresolved):
            keys = [key for key in lineage.keys if key.dataset in others]
            tasks.append(Task(run.name, description, properties, others, [], keys))
        return tasks
    return [
        Task(run.name, description, properties, list(lineage.inputs), lineage.outputs, lineage.keys)
    ]


def _sink_task(run: JobRun, lineage: Lineage, name: str) -> Task:
    outputs = [output for output in lineage.outputs if output.urn == name]
    inputs = {source for output in outputs for source in output.inputs}
    platform, dataset = snapshot.platform_and_name(name)
    description = f"What the Flink job {run.name} writes to {dataset}"
    keys = [key for output in outputs for key in output.keys]
    return Task(f"{platform}.{dataset}", description, {}, list(inputs), outputs, keys)


def _vertex_tasks(run: JobRun, lineage: Lineage) -> list[Task]:
    # A declared dataset belongs to no vertex in particular, and goes to the first or last ones.
    ids = {vertex.id for vertex in run.vertices}
    last = ids - {source for vertex in run.vertices for source in vertex.inputs}
    first = {vertex.id for vertex in run.vertices if not vertex.inputs}
    tasks = []
    for vertex in run.vertices:
        text = " -> ".join(
            op.text for op in run.operators if op.vertex == vertex.id and op.port_of is None
        )
        properties = {
            "vertex_id": vertex.id,
            "parallelism": str(vertex.parallelism),
            "operator_description": redact(text)[:500],
        }
        inputs = [
            name for name, readers in lineage.inputs.items() if vertex.id in (readers or first)
        ]
        outputs = [o for o in lineage.outputs if vertex.id in ({o.vertex} & ids or last)]
        keys = [key for key in lineage.keys if key.dataset in inputs]
        after = [f"{run.name}_{source}" for source in vertex.inputs]
        description = f"A chain of operators of the Flink job {run.name}"
        tasks.append(
            Task(f"{run.name}_{vertex.id}", description, properties, inputs, outputs, keys, after)
        )
    return tasks


def _dataset_key(name: str) -> Proposal:
    platform, dataset, env = urn.parts(name)
    return Proposal.of(name, "datasetKey", {"platform": platform, "name": dataset, "origin": env})


def _digest(text: str) -> str:
    return hashlib.md5(text.encode(errors="replace"), usedforsecurity=False).hexdigest()
