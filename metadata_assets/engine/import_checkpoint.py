"""Takes over what acryl-datahub remembered: a copy's position, or the entities of a scan."""

from pathlib import Path

import msgspec
from pydantic import ValidationError

from metadata_assets.clients.gms.config import ServerConfig
from metadata_assets.core.config.base import StateProvider
from metadata_assets.core.errors import PermanentError, TransientError, UsageError
from metadata_assets.core.model import urn
from metadata_assets.core.model.report import Report
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.delivery import limits
from metadata_assets.recipe.loader import Pipeline
from metadata_assets.sources.datahub import official
from metadata_assets.sources.datahub.config import DataHubConfig
from metadata_assets.state.checkpoints import Checkpoint
from metadata_assets.state.inventory import Entry, Inventory

TAKEN_OVER = "num_entities_taken_over"

_FLOWS = ("dataFlow", "dataJob")
# The entity types that each native scan owns. That client also lists the tags that it names and
# the datasets that a Flink job reads, and our first run would take those for gone.
_OWNED = {
    "flink": _FLOWS,
    "mariadb": ("container", "dataset", *_FLOWS),
    "mysql": ("container", "dataset", *_FLOWS),
}


class _Listing(msgspec.Struct):
    urns: list[str]


def scans(pipeline: Pipeline) -> bool:
    """Says whether the state to import is a list of entities, and not a position."""
    return any(stream.is_full_listing for stream in pipeline.streams)


def take_over_entities(run: RunContext, file: Path | None) -> int:
    """Adds the entities of that client's last scan to ours. Returns how many it had."""
    pipeline, source = run.pipeline, run.pipeline.recipe.source
    if not source.config.stateful_ingestion.enabled:
        raise UsageError(
            f"{pipeline.path}: its runs remove nothing, so they would not use the imported state. "
            "Set `stateful_ingestion.enabled: true`."
        )
    run.hold_pipeline()
    return _add_entities(pipeline, file, run.state.inventory(pipeline.target.identity))


def take_over_at_first_run(pipeline: Pipeline, inventory: Inventory, report: Report) -> None:
    """Starts an empty inventory with the entities of that client's last scan, if there was one."""
    if not _may_have_listing(pipeline) or inventory.summary().sizes or any(inventory.pages()):
        return
    failed = "The state that `datahub ingest` may have left for this pipeline was not read."
    try:
        report.source[TAKEN_OVER] = _add_entities(pipeline, None, inventory)
    except official.NoCheckpoint:
        pass
    except TransientError as error:  # After a write, no later run would be the first.
        raise TransientError(
            f"{failed} {error}\nTo do without it, run once with "
            "`stateful_ingestion.ignore_old_state`."
        ) from None
    except PermanentError as error:
        report.warn(
            f"{failed} {error}\nWhat was dropped since its last run stays, until you take that "
            "state over with `metadata-assets state import`."
        )


def _may_have_listing(pipeline: Pipeline) -> bool:
    """That client keeps state only under a stated `pipeline_name`."""
    source = pipeline.recipe.source
    settings = source.config.stateful_ingestion
    is_wanted = settings.remove_stale_metadata and not settings.ignore_old_state
    if not (is_wanted and source.type in _OWNED and pipeline.recipe.pipeline_name):
        return False
    provider = settings.state_provider or StateProvider()
    if provider.type == "file":
        return Path(str(provider.config.get("filename") or "")).expanduser().is_file()
    return bool(provider.config.get("datahub_api") or pipeline.datahub_api)


def _add_entities(pipeline: Pipeline, file: Path | None, inventory: Inventory) -> int:
    kind = pipeline.recipe.source.type
    listing = _official_state(pipeline, file, f"{kind}_stale_entity_removal", _Listing)
    theirs = {name for name in listing.urns if urn.entity_type(name) in _OWNED[kind]}
    known = inventory.of_entities(theirs)
    new = [Entry(name, "status") for name in theirs if "status" not in known[name]]
    with inventory.changing_summary() as summary:
        inventory.put(new)
        # The limit on removals counts these entities as those of an earlier, complete run.
        for size in summary.sizes:
            size.entities += len(new)
        summary.sizes = summary.sizes or [inventory.size(limits.UNCOUNTED_TYPES, only_listed=True)]
    return len(theirs)


def take_over(run: RunContext, file: Path | None) -> dict[str, str]:
    """Saves that client's checkpoint as ours. Says where each stream now starts."""
    pipeline, config = run.pipeline, run.pipeline.recipe.source.config
    if not isinstance(config, DataHubConfig):
        raise UsageError(
            f"{pipeline.path}: only the native `datahub`, `flink`, `mariadb` and `mysql` sources "
            "have state to import. An official source reads its own where it is."
        )
    if not pipeline.recipe.sink.plugin.resumable or config.stateful_ingestion.enabled is False:
        raise UsageError(
            f"{pipeline.path}: its runs keep no checkpoint, because of its sink or of "
            "`stateful_ingestion.enabled`, so they would not use an imported one."
        )
    run.hold_pipeline()
    found = official.starts(
        config, _official_state(pipeline, file, official.JOB, official.OfficialState)
    )
    if not found:
        raise PermanentError("That checkpoint has no position for what this recipe reads.")
    with run.state.atomically():
        for name, start in found.items():
            if run.checkpoint(pipeline.stream(name)).position:
                raise PermanentError(
                    f"{name} already has a checkpoint here, and the import could skip what it has "
                    "yet to read. To replace it, run `metadata-assets state reset` first."
                )
            run.checkpoints(pipeline.stream(name)).save(Checkpoint(start.position))
    return {
        stream.name: found[stream.name].description if stream.name in found else "the beginning"
        for stream in pipeline.streams
    }


def _official_state(
    pipeline: Pipeline, file: Path | None, job: str, state: type[official.S]
) -> official.S:
    provider = pipeline.recipe.source.config.stateful_ingestion.state_provider or StateProvider()
    if not file and provider.type == "file":
        if not provider.config.get("filename"):
            raise UsageError(f"{pipeline.path}: the `file` state_provider needs a `filename`.")
        file = Path(str(provider.config["filename"]))
    if file:
        return official.from_file(file, pipeline.name, job, state)
    if provider.type == "datahub" and (server := _server_of(provider) or pipeline.datahub_api):
        return official.from_server(server, pipeline.name, job, state)
    raise UsageError(
        f"{pipeline.path} does not say where that checkpoint is. Name its server in "
        "`datahub_api`, or give its file with --file."
    )


def _server_of(provider: StateProvider) -> ServerConfig | None:
    block = provider.config.get("datahub_api")
    try:
        return ServerConfig.model_validate(block) if block else None
    except ValidationError as error:
        raise UsageError(f"state_provider.config.datahub_api: {error}") from None
