"""Discovered Flink jobs and their datasets as external assets, built from the stored snapshot."""

import graphlib
import itertools
import os
import re
import zlib
from collections import defaultdict
from typing import Any, NamedTuple

import dagster as dg
import msgspec

from metadata_assets.core.errors import Error
from metadata_assets.core.home import home
from metadata_assets.core.model.report import log
from metadata_assets.orchestration.names import asset_key, identifier
from metadata_assets.orchestration.translation import Translation, external, translate
from metadata_assets.sources.flink import snapshot
from metadata_assets.sources.flink.config import STOPPED
from metadata_assets.sources.flink.snapshot import Lineage, Snapshot, platform_and_name
from metadata_assets.state.notes import StoredNotes
from metadata_assets.state.store import URL_VARIABLE, StateStore

# The platforms whose icon has another name in Dagster.
_KINDS = {"mssql": "sqlserver", "abs": "azure", "hdfs": "hadoop"}
_BADGES = {"CANCELED": "cancelled", "FAILED": "failed", STOPPED: "stopped"}
_COLUMN_LINEAGE = "dagster/column_lineage"


class StoredJob(NamedTuple):
    link: str
    """Its page in the Flink UI."""
    lineage: Lineage
    badge: str | None
    """A word for its tile, if it has stopped before its work was done."""


Jobs = dict[str, StoredJob]
"""By the job's key."""


def stored_scan(pipeline: str) -> Snapshot | None:
    """None if the state store cannot be read, so that the definitions load without the jobs."""
    if not os.environ.get(URL_VARIABLE) and not home().exists():
        return Snapshot([])
    try:
        with StateStore() as store:
            found = snapshot.load(StoredNotes(store, pipeline), snapshot.LINEAGE)
    except Error as error:
        log.warning("The Flink jobs of %s are left out of the graph. %s", pipeline, error)
        return None
    return found or Snapshot([])


def jobs_of(scan: Snapshot) -> Jobs:
    return {
        key: StoredJob(run.link, run.lineage or Lineage(), _BADGES.get(run.state))
        for key, run in sorted(scan.flows.items())
    }


def digest(value: Any) -> str:
    return f"{zlib.crc32(msgspec.json.encode(value, order='sorted')):08x}"


def job_key(pipeline: str, name: str) -> dg.AssetKey:
    return asset_key(pipeline, "jobs", _key_part(name))


def specs(pipeline: str, jobs: Jobs, translation: Translation) -> dict[dg.AssetKey, dg.AssetSpec]:
    """By their keys before translation."""
    translated = translate(_specs(pipeline, jobs), translation)
    new_keys = {key: spec.key for key, spec in translated.items()}

    def with_new_column_keys(spec: dg.AssetSpec) -> dg.AssetSpec:
        if not (lineage := spec.metadata.get(_COLUMN_LINEAGE)):
            return spec
        columns = {
            column: [
                dg.TableColumnDep(new_keys.get(it.asset_key, it.asset_key), it.column_name)
                for it in origins
            ]
            for column, origins in lineage.deps_by_column.items()
        }
        return spec.merge_attributes(metadata={_COLUMN_LINEAGE: dg.TableColumnLineage(columns)})

    return {key: external(with_new_column_keys(spec)) for key, spec in translated.items()}


def _specs(pipeline: str, jobs: Jobs) -> list[dg.AssetSpec]:
    group = identifier(pipeline, "lineage")

    def key(node: str) -> dg.AssetKey:
        if node in jobs:
            return job_key(pipeline, node)
        return asset_key(pipeline, "datasets", *map(_key_part, platform_and_name(node)))

    upstream: dict[str, set[str]] = defaultdict(set)
    for name, (_, lineage, _) in jobs.items():
        upstream[name] = set(lineage.inputs)
        for dataset in lineage.output_urns:
            upstream[dataset].add(name)
    datasets = {node for nodes in upstream.values() for node in nodes} | set(upstream)
    removed_inputs = _break_cycles(upstream, jobs)

    schemas: dict[str, dict[str, str]] = defaultdict(dict)
    columns: dict[str, dict[str, set[tuple[str, str]]]] = defaultdict(lambda: defaultdict(set))
    for _, lineage, _ in jobs.values():
        for dataset, schema in lineage.schemas.items():
            schemas[dataset] |= schema
        for output in lineage.outputs:
            for column, origins in output.columns.items():
                columns[output.urn][column].update(origins)

    def job_spec(name: str) -> dg.AssetSpec:
        link, lineage, badge = jobs[name]
        notes = {
            "unresolved": [f"{end.subject}: {end.reason}" for end in lineage.unresolved],
            "also reads (left out, as it closes a cycle)": removed_inputs[name],
        }
        metadata = {"job": name, "Flink UI": dg.MetadataValue.url(link)}
        return dg.AssetSpec(
            key(name),
            description="A Flink job.",
            deps=sorted(map(key, upstream[name])),
            group_name=group,
            kinds={"flink", badge} if badge else {"flink"},
            metadata=metadata
            | {label: "\n".join(lines) for label, lines in notes.items() if lines},
        )

    def dataset_spec(name: str) -> dg.AssetSpec:
        platform, table = platform_and_name(name)
        metadata: dict[str, Any] = {"urn": name, "dagster/table_name": table}
        if schema := schemas[name]:
            metadata["dagster/column_schema"] = dg.TableSchema.from_name_type_dict(schema)
        if links := columns[name]:
            metadata[_COLUMN_LINEAGE] = dg.TableColumnLineage(
                {
                    column: [
                        dg.TableColumnDep(key(source), field) for source, field in sorted(origins)
                    ]
                    for column, origins in links.items()
                }
            )
        return dg.AssetSpec(
            key(name),
            description="A dataset that Flink jobs read or write.",
            deps=sorted(map(key, upstream[name])),
            group_name=group,
            kinds={_KINDS.get(platform, _key_part(platform)[:40])},
            metadata=metadata,
        )

    return [*map(job_spec, jobs), *map(dataset_spec, sorted(datasets - jobs.keys()))]


def _break_cycles(upstream: dict[str, set[str]], jobs: Jobs) -> dict[str, list[str]]:
    """Removes one job input from each cycle, since a cycle stalls every backfill.

    Returns the names of the removed inputs, by job.
    """
    removed_inputs: dict[str, list[str]] = defaultdict(list)
    while True:
        try:
            graphlib.TopologicalSorter({n: sorted(up) for n, up in upstream.items()}).prepare()
        except graphlib.CycleError as error:
            job, dataset = min((b, a) for a, b in itertools.pairwise(error.args[1]) if b in jobs)
            upstream[job].remove(dataset)
            removed_inputs[job].append(platform_and_name(dataset)[1])
        else:
            return removed_inputs


def _key_part(name: str) -> str:
    """The name as part of an asset key. If it has to change, a checksum keeps it unique."""
    plain = re.sub(r"[^A-Za-z0-9_.-]+", "_", name)[:100]
    return name if plain == name and name else f"{plain}_{digest(name)}"
