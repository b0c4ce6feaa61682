"""The records that each step stores for the next, and for Dagster's graph. They hold no secrets."""

from typing import Literal, NamedTuple
from urllib.parse import unquote

import msgspec
from msgspec import Struct, field

from metadata_assets.core.errors import PermanentError
from metadata_assets.core.model import urn
from metadata_assets.sources.base import Notes

_NOTE_PREFIX = "metadata_assets/"  # Users keep documents of their own beside these.
VERSION = 1
JOBS = "flink_jobs"
LINEAGE = "flink_lineage"


class Feed(Struct, omit_defaults=True):
    """An edge into an operator. A plan names the chain it comes from, not the operator in it."""

    candidates: list[int]
    """The operators of that chain, starting with those that nothing in the chain reads."""


class Operator(Struct, omit_defaults=True):
    """One operator of a job's plan, with the edges that feed it."""

    text: str
    """Its description, without its number and hints."""
    vertex: str
    number: int | None = None
    """The planner's count of its operators."""
    feeds: list[Feed] = field(default_factory=list)
    in_order: bool = True
    """Whether the feeds are known to run from its left input to its right."""
    hints: dict[str, str] = field(default_factory=dict)
    """The options of an OPTIONS hint that say where the data is."""
    port_of: int | None = None
    """The last member of the fused operator, if this is one of its ports. Each port lists all the
    fused operator's feeds, and reads some."""
    uses: int = 1
    """How many members read this port. The plan has each of the port's edges that often."""

    @property
    def possible_feeders(self) -> set[int]:
        return {index for feed in self.feeds for index in feed.candidates}

    @property
    def feeders(self) -> list[int]:
        """One candidate of each feed, for questions on which all of a chain's operators agree."""
        return [feed.candidates[0] for feed in self.feeds if feed.candidates]


class Vertex(Struct, omit_defaults=True):
    """A chain of operators that Flink runs as one task."""

    id: str
    parallelism: int
    inputs: list[str] = field(default_factory=list)
    topics: list[str] = field(default_factory=list)
    """The Kafka topics it reads, as metric names spell them."""


class Unresolved(Struct):
    """A source or a sink that could not be tied to a dataset, and how to fix that."""

    side: Literal["inputs", "outputs"]
    subject: str
    reason: str
    fix: str
    """Lines for the recipe's `source.config`."""


class SourceColumn(NamedTuple):
    dataset: str
    column: str


class Output(Struct):
    """A dataset that a job writes, with where its rows and columns come from."""

    urn: str
    vertex: str | None
    inputs: list[str]
    """The datasets whose rows reach this one."""
    columns: dict[str, list[SourceColumn]] = field(default_factory=dict)
    """For each column that was traced, the datasets and columns that flow into it."""
    keys: list[SourceColumn] = field(default_factory=list)
    """The columns that its rows were filtered, joined, grouped or sorted on."""


class Lineage(Struct):
    """The datasets and columns that one job reads and writes."""

    inputs: dict[str, list[str]] = field(default_factory=dict)
    """Each dataset that is read, with the vertices that read it."""
    outputs: list[Output] = field(default_factory=list)
    schemas: dict[str, dict[str, str]] = field(default_factory=dict)
    """Each dataset's columns and their types, as Flink sees them."""
    resolved: int = 0
    """How many sources and sinks were resolved."""
    unresolved: list[Unresolved] = field(default_factory=list)
    untraced: list[str] = field(default_factory=list)
    """The places where column lineage is incomplete, each with the reason."""
    keys: list[SourceColumn] = field(default_factory=list)
    """The key columns of the whole job, including those of unresolved sinks and of a SELECT."""
    hides_filters: bool = False
    """Whether `keys` may lack the columns of a filter that the plan does not show."""
    differs_from_sql: bool = False
    """Whether the plan contradicts the SQL that was found for the job."""
    statement: int | None = None
    """Which of its scripts' jobs it is, if they start several."""

    @property
    def output_urns(self) -> list[str]:
        return sorted({output.urn for output in self.outputs})


class Reading(Struct, array_like=True):
    """What a job was like when its plan and its metrics were read, and when that was."""

    version: str
    duration_ms: int
    time: float


class JobRun(Struct, omit_defaults=True):
    """One submission of a job."""

    id: str
    name: str
    state: str
    start: int
    end: int
    link: str
    properties: dict[str, str] = field(default_factory=dict)
    vertices: list[Vertex] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)
    """The operators, each after the ones that feed it."""
    plan_error: str | None = None
    lineage: Lineage | None = None
    """The lineage, or None where it is switched off or could not be read."""
    deployment: str | None = None
    """The name of the Kubernetes resource or the YARN application that runs it."""
    namespace: str | None = None
    """That resource's Kubernetes namespace."""
    scripts: tuple[str, ...] = ()
    """The SQL texts that were found with its deployment, with their credentials masked."""
    owner: str = ""
    """The id of the deployment that it was found under. A job's id is unique only within that."""
    qualified_name: str = ""
    """Its name among all the recipe's clusters. Empty, that is `name`."""
    flink_version: str = ""
    reading: Reading | None = None
    """Set if nothing was missing, so that a later scan need not read the job again."""

    @property
    def key(self) -> str:
        """Names its flow, in DataHub and in Dagster."""
        return self.qualified_name or self.name


class Snapshot(Struct):
    """Everything that one scan found."""

    runs: list[JobRun]
    """The runs, oldest first."""
    failures: list[str] = field(default_factory=list)
    """The messages about what could not be read. With any, the scan is partial."""
    unanswered: list[str] = field(default_factory=list)
    """The ids of the deployments whose jobs were kept from earlier, because of an outage."""
    claims: dict[str, str] = field(default_factory=dict)
    """The session job that each listed job was started for, by cluster and job id."""
    cluster: str = ""
    """The addresses that the recipe names."""
    flink_version: str = ""
    """The versions that the runs have."""
    version: int = VERSION

    @property
    def newest(self) -> dict[str, JobRun]:
        """The newest run of each job, by its key."""
        return {run.key: run for run in self.runs}

    @property
    def flows(self) -> dict[str, JobRun]:
        """Like `newest`, but each run also has the lineage of the jobs that run beside it.

        A script with several INSERTs starts several jobs of one name, and none replaces another.
        """
        by_name: dict[str, list[JobRun]] = {}
        for run in self.runs:
            by_name.setdefault(run.key, []).append(run)
        return {name: _side_by_side(runs) for name, runs in by_name.items()}

    def save(self, notes: Notes, name: str) -> None:
        notes.put(_NOTE_PREFIX + name, msgspec.to_builtins(self))


def _side_by_side(runs: list[JobRun]) -> JobRun:
    *earlier, newest = runs
    of_statement = {r.lineage.statement: r for r in runs if r.lineage and r.owner == newest.owner}
    of_statement.pop(None, None)

    def is_beside(run: JobRun) -> bool:
        is_batch = run.properties.get("job_type") == "BATCH"
        overlaps = run.end <= 0 or (is_batch and run.end > newest.start)
        return overlaps or any(run is other for other in of_statement.values())

    others = [run for run in earlier if run.lineage and is_beside(run)]
    if not others or not newest.lineage:
        return newest
    vertices = {vertex.id: vertex for run in (*others, newest) for vertex in run.vertices}
    lineage = _combined([run.lineage for run in (*others, newest) if run.lineage])
    return msgspec.structs.replace(newest, vertices=list(vertices.values()), lineage=lineage)


def _combined(parts: list[Lineage]) -> Lineage:
    whole = Lineage()
    for part in parts:
        for name, readers in part.inputs.items():
            whole.inputs[name] = sorted({*whole.inputs.get(name, ()), *readers})
        for name, columns in part.schemas.items():
            whole.schemas[name] = whole.schemas.get(name, {}) | columns
        whole.outputs += [output for output in part.outputs if output not in whole.outputs]
        whole.unresolved += [end for end in part.unresolved if end not in whole.unresolved]
        whole.untraced += [line for line in part.untraced if line not in whole.untraced]
        whole.keys = sorted({*whole.keys, *part.keys})
        whole.resolved += part.resolved
        whole.hides_filters |= part.hides_filters
        whole.differs_from_sql |= part.differs_from_sql
    return whole


def load(notes: Notes, name: str) -> Snapshot | None:
    """Returns the stored snapshot, unless another release wrote it in another form."""
    document = notes.get(_NOTE_PREFIX + name)
    if not document or document.get("version") != VERSION:
        return None
    found = msgspec.convert(document, Snapshot)
    for run in found.runs:  # Earlier releases stored it once for all jobs.
        run.flink_version = run.flink_version or found.flink_version
    return found


def require(notes: Notes, name: str) -> Snapshot:
    if found := load(notes, name):
        return found
    raise PermanentError(f"This step works on what `{name}` found. Materialize that asset first.")


def platform_and_name(dataset_urn: str) -> tuple[str, str]:
    platform, name, _ = urn.parts(dataset_urn)
    return urn.parts(platform)[0], unquote(name)
