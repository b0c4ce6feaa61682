"""The external assets that pipelines write to. Those that share a sink meet in one."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PurePath

import dagster as dg

from metadata_assets.orchestration.graph import PipelineGraph
from metadata_assets.orchestration.names import asset_key, identifier, key_part
from metadata_assets.orchestration.translation import Translation, external

GROUP = "targets"


def target_specs(graphs: Iterable[PipelineGraph], translation: Translation) -> list[dg.AssetSpec]:
    by_target = defaultdict[object, list[PipelineGraph]](list)
    for graph in graphs:
        sink = graph.outline.sink
        by_target[sink.config, sink.open, graph.outline.target_digest].append(graph)
    return [
        external(translation(_spec(writers))).merge_attributes(
            deps=[key for graph in writers for key in _last_writers(graph)]
        )
        for writers in by_target.values()
    ]


def _spec(writers: Sequence[PipelineGraph]) -> dg.AssetSpec:
    first = min((graph.outline for graph in writers), key=lambda outline: outline.name)
    name, sink = first.target_name, first.sink
    if len(writers) == 1:
        key, group = asset_key(first.name, "target"), identifier(first.name)
        description = f"Where {first.path.name} writes"
    else:
        label = key_part((PurePath(name).name if sink.local else name) or sink.kind)
        # The checksum tells it from another component's asset for the same target.
        checksum = zlib.crc32(first.name.encode()) & 0xFFFF
        key, group = asset_key(GROUP, f"{label}_{checksum:04x}"), GROUP
        description = f"Where {len(writers)} pipelines write"
    place = f": `{name.replace('`', '')}`" if name else ""
    return dg.AssetSpec(
        key, description=f"{description}{place}.", group_name=group, kinds={sink.kind}
    )


def _last_writers(graph: PipelineGraph) -> Iterable[dg.AssetKey]:
    """Gives the last step that writes, of the incremental ones and of the daily ones."""
    return {step.by_day: graph.key(step) for step in graph.steps if step.writes}.values()
