"""Keeps a mirror from running while another one follows in the opposite direction."""

from urllib.parse import urlsplit

import msgspec

from metadata_assets.clients.aspect_table.same_table import TableAddress
from metadata_assets.clients.gms.config import ServerConfig
from metadata_assets.core.errors import UsageError
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.delivery import ownership
from metadata_assets.recipe.loader import Pipeline
from metadata_assets.state.notes import LAST_RUN_OF_FOLLOW, Note
from metadata_assets.state.pipeline import PipelineState

_OWN_REGISTRY = "/schema-registry/api"


class Ends(msgspec.Struct):
    """Every address by which a mirror's recipe knows its source, and its target."""

    source: frozenset[str]
    target: frozenset[str]


ENDS = Note("ends of the mirror", Ends)


def refuse_beside_way_back(run: RunContext) -> None:
    """Each would undo the other's work. This also notes our own ends for the other to find."""
    if not ownership.is_mirror(run.pipeline):
        return
    ours = _ends(run.pipeline)
    for name, theirs in run.state.notes.of_other_pipelines(ENDS).items():
        is_opposite = ours.source & theirs.target and ours.target & theirs.source
        if is_opposite and _is_following(PipelineState(run.state.store, name)):
            raise UsageError(
                f"{name} is following in the opposite direction, from the target of "
                f"{run.pipeline.name} to its source. Both at once would undo people's changes. "
                "To turn the direction round, stop that `follow` first."
            )
    if run.state.notes.read(ENDS) != ours:
        run.state.notes.write(ENDS, ours)


def _is_following(state: PipelineState) -> bool:
    """`follow` takes its own lock only after the first copy."""
    if state.is_followed:
        return True
    state = PipelineState(state.store, state.pipeline, state.runs.last_scope())
    last = state.notes.read(LAST_RUN_OF_FOLLOW)
    return any(report.run_id == last for report in state.runs.latest(1)) and state.is_running


def _ends(pipeline: Pipeline) -> Ends:
    config, places = pipeline.recipe.source.config, pipeline.target.places
    target = {_server(place.api) for place in places if place.api}
    target |= {_table(place.table) for place in places if place.table}
    source = {_table(config.table_address)} if config.table_address else set()
    if config.needs_datahub_api and pipeline.datahub_api:
        source.add(_server(pipeline.datahub_api))
    if kafka := config.kafka_connection:
        # DataHub serves a schema registry itself, so that address names the source's server.
        registry = kafka.schema_registry_url.split(",")[0].rstrip("/")
        if registry.endswith(_OWN_REGISTRY):
            source.add(_url(registry.removesuffix(_OWN_REGISTRY)))
    return Ends(frozenset(source - target), frozenset(target))


def _table(address: TableAddress) -> str:
    return f"{address.database.identity} table {address.name}"


def _server(server: ServerConfig) -> str:
    return _url(server.identity)


def _url(url: str) -> str:
    """Leaves out credentials, and spells out the port."""
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return f"{parts.hostname}:{port}{parts.path.rstrip('/')}"
