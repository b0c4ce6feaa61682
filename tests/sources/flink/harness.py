"""Runs the Flink source's three streams in process, and scores what they publish."""

import re
from collections import Counter, defaultdict
from datetime import UTC, datetime
from itertools import product
from urllib.parse import unquote

from benchmarks.flink_generator.scripts import VARIABLES
from metadata_assets.core.model import urn
from metadata_assets.core.model.report import Report
from metadata_assets.sources.base import SourceContext
from metadata_assets.sources.flink import SOURCE, snapshot
from metadata_assets.state.notes import InMemoryNotes

KINDS = ("ends", "edges", "columns")


class Scanned:
    """One scan. Give the `notes` of an earlier one to follow it."""

    def __init__(self, connection, notes=None, open_target=None, **settings):
        config = SOURCE.config.model_validate({"connection": connection, **settings})
        self.report, self.notes = Report(), notes or InMemoryNotes()
        scan = SourceContext(
            "flink", "run", datetime.now(UTC), self.report, self.notes, open_target=open_target
        )
        batches = [batch for stream in SOURCE.streams for batch in stream.read(config, scan)]
        self.records = [record for batch in batches for record in batch.records]
        self.figures = self.report.source
        self.runs = snapshot.require(self.notes, snapshot.LINEAGE).runs

    def aspects(self, name):
        return {record.urn: record.json() for record in self.records if record.aspect == name}

    def found(self):
        return found((record.urn, record.aspect, record.json()) for record in self.records)

    def only_job(self):
        (lineage,) = self.found().values()
        return lineage


def in_its_catalogs(recording):
    """The recipe's `jobs` for a cluster whose jobs write no temporary table."""
    return {"*": {"sinks_in": list(recording["catalogs"])}}


def with_scripts(recording, connection, folder, **settings):
    """Scans with each recorded job's script in a file that is named after the job."""
    for entry in recording["jobs"]:
        (folder / f"{entry['job']['name']}.sql").write_text(entry["script"], encoding="utf-8")
    every_job = {"sql_files": [f"{folder}/{{name}}.sql"], "sql_variables": VARIABLES}
    return Scanned(connection, jobs={"*": every_job}, **settings)


def short(name):
    """A dataset's URN as "platform:name", and a column's as "platform:name#column"."""
    if urn.entity_type(name) == "schemaField":
        dataset, column = urn.parts(name)
        return f"{short(dataset)}#{unquote(column)}"
    return ":".join(snapshot.platform_and_name(name))


def found(aspects):
    """By Flink job id, the lineage that DataHub would draw from these (urn, name, value)."""
    aspects = list(aspects)
    job_ids = {
        entity: value["customProperties"]["flink_job_id"]
        for entity, name, value in aspects
        if name == "dataJobInfo"
    }
    jobs = {job_id: defaultdict(set) for job_id in job_ids.values()}
    for entity, name, value in aspects:
        if name == "dataJobInputOutput":
            job = jobs[job_ids[entity]]
            inputs, outputs = (set(map(short, value[f"{s}putDatasets"])) for s in ("in", "out"))
            job["inputs"] |= inputs
            job["outputs"] |= outputs
            job["edges"] |= {f"{a} > {b}" for a, b in product(inputs, outputs)}
            job["read"] |= set(map(short, value.get("inputDatasetFields", ())))
            for link in value.get("fineGrainedLineages", ()):
                job["read"] |= set(map(short, link["upstreams"]))
                pairs = product(link["upstreams"], link["downstreams"])
                job["columns"] |= {f"{short(a)} > {short(b)}" for a, b in pairs}
    return jobs


def differences(expected, lineage):
    """For each kind of fact: those that are true, those the responses identify, and those found."""
    hidden = set(expected["hidden"])

    def visible(fact):
        return not hidden & {end.partition("#")[0] for end in fact.split(" > ")}

    def facts(source, kind):
        if kind == "ends":
            return {f"{s} > " for s in source["inputs"]} | {f" > {s}" for s in source["outputs"]}
        return set(source[kind])

    for kind in (*KINDS, *({"read"} & expected.keys())):
        true = facts(expected, kind)
        yield kind, true, set(filter(visible, true)), facts(lineage, kind)


def score(recording, jobs):
    """Counts by (kind, "true" | "identified" | "right" | "wrong"), and a line for each fault."""
    counts, faults = Counter(), []
    for job in recording["jobs"]:
        if "expected" not in job:
            continue
        lineage = jobs.get(job["job"]["jid"], defaultdict(set))
        for kind, true, identified, claimed in differences(job["expected"], lineage):
            if kind == "read":  # A job also reads what it computes and then drops.
                claimed -= set(job["expected"].get("mentioned", ())) - true
            counts[kind, "true"] += len(true)
            counts[kind, "identified"] += len(identified)
            counts[kind, "right"] += len(claimed & identified)
            counts[kind, "wrong"] += len(claimed - true)
            faults += [f"{job['case']}: wrong {fact}" for fact in sorted(claimed - true)]
            faults += [f"{job['case']}: missed {fact}" for fact in sorted(identified - claimed)]
    return counts, faults


def score_warnings(recording, scanned):
    """Counts the columns that miss a link without a warning, and those warned of needlessly."""
    counts, faults, jobs = Counter(), [], scanned.found()
    untraced = {run.id: run.lineage.untraced if run.lineage else [] for run in scanned.runs}
    for job in (job for job in recording["jobs"] if "expected" in job):
        job_id, outputs = job["job"]["jid"], job["expected"]["outputs"]
        kinds = differences(job["expected"], jobs.get(job_id, defaultdict(set)))
        [missed] = (identified - found for kind, _, identified, found in kinds if kind == "columns")
        incomplete = {tuple(link.partition(" > ")[2].split("#")) for link in missed}
        warned = set()
        for line in (line for line in untraced[job_id] if ": " in line):
            table, columns = re.fullmatch(r".*?([^.]+): (?:(.*) \(.*\)|.*)", line).groups()
            for output in outputs:
                if len(outputs) == 1 or re.split(r"[:./]", output)[-1] == table:
                    whole_table = {name for dataset, name in incomplete if dataset == output}
                    names = columns.split(", ") if columns else whole_table or ["*"]
                    warned |= {(output, name) for name in names}
        for kind, columns in (("silent", incomplete - warned), ("needless", warned - incomplete)):
            counts["warnings", kind] += len(columns)
            faults += [f"{job['case']}: {kind} {'#'.join(column)}" for column in sorted(columns)]
        counts["warnings", "all"] += len(warned)
    return counts, faults
