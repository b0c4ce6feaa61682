"""What an operator does to a pipeline's state between runs."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import msgspec

from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.aspects import Json
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.delivery import left_behind, own_source
from metadata_assets.engine.delivery.selection import claim_state
from metadata_assets.state.checkpoints import Checkpoint
from metadata_assets.state.notes import LAST_PROOF


def describe(run: RunContext) -> Json:
    in_use = set(map(run.pipeline.route, run.all_streams))
    size = run.state.inventory(run.pipeline.target.identity).size((), only_listed=False)
    return {
        "pipeline": run.pipeline.name,
        "checkpoints": [
            route._asdict() | {"name": name, "in_use": route in in_use} | _shown(checkpoint)
            for route in run.state.routes()
            for name, checkpoint in run.state.checkpoints(route).by_name().items()
        ],
        "inventory": {"entities": size.entities, "aspects": size.aspects},
        "dead_letters": run.dead_letters().count(),
        "last_proof": msgspec.to_builtins(run.state.notes.read(LAST_PROOF)),
    }


def kept_elsewhere(run: RunContext) -> str | None:
    """Says where an official source keeps its state, if that is not our store."""
    if not (source := run.pipeline.connector.source):
        return None
    stateful, server = source["config"].get("stateful_ingestion"), run.pipeline.datahub_api
    if isinstance(stateful, dict) and stateful.get("state_provider"):
        place = "its `state_provider`"
    elif server:
        place = server.identity
    else:
        return None
    return (
        f"The connector's own state, if it has any, is in {place}. To run without it, set "
        "`stateful_ingestion.ignore_old_state`."
    )


def _shown(checkpoint: Checkpoint) -> Json:
    position, reached = dict(checkpoint.position or {}), checkpoint.caught_up_to
    for fingerprints in ("seen", "undated"):
        position.pop(fingerprints, None)
    for name, unit in (("awaited", "entities"), ("unparsable", "rows")):
        if name in position:
            position[name] = f"{len(position[name]):,} {unit}"
    if "jobs" in position:  # A connector's own state.
        position = {"jobs": ", ".join(position["jobs"])}
    return {
        "position": position,
        "caught_up_to": reached and reached.isoformat(timespec="seconds"),
        "lag_seconds": reached and round((datetime.now(UTC) - reached).total_seconds()),
    }


def reset(run: RunContext, to: datetime | None) -> list[left_behind.Loss]:
    """Returns what stays behind under other addresses from now on."""
    run.hold_pipeline()
    if to and to > run.stop_time:
        raise UsageError("--to is in the future, so what is written until then would be lost.")
    config, streams = run.pipeline.recipe.source.config, run.pipeline.streams
    starts = {it.name: it.position_at(config, to) for it in streams if to and it.position_at}
    if to and not starts:
        raise UsageError(f"{run.pipeline.path} reads nothing that has a time. Leave out --to.")
    for stream in streams:
        claim_state(run, stream, from_any=True)
    # Only its change log tells a mirror what was deleted since its last run.
    cleared = {it.name: run.checkpoints(it) for it in run.all_streams if not it.is_change_log}
    with run.state.atomically():
        for stream_name, checkpoints in cleared.items():
            for name, checkpoint in checkpoints.by_name().items():
                if checkpoint.catch_up_from:  # An unfinished window still has to catch up.
                    checkpoint.position = None
                    checkpoints.save(checkpoint, name)
                else:
                    checkpoints.remove(name)
            if stream_name in starts:
                checkpoints.save(Checkpoint(starts[stream_name]))
        own_source.forget(run)
        return left_behind.give_up(run)


def letters(run: RunContext, *, values: bool) -> Iterator[Json]:
    for letter in run.dead_letters().grouped_by_reason():
        record = letter.record
        yield {
            "id": letter.id,
            "stream": letter.stream,
            "urn": record.urn,
            "aspect": record.aspect,
            "reason": letter.reason,
            "reason_group": letter.reason_group,
            "attempts": letter.attempts,
            "first_failed": letter.first_failed,
        } | ({"value": record.value.decode(errors="backslashreplace")} if values else {})


def drop_letters(run: RunContext, names: Sequence[str], reason: str | None) -> int:
    """Drops the letters that have one of these ids or URNs, and this text in their reason."""
    chosen = run.dead_letters().named(names) if names else run.dead_letters()
    return (chosen.with_reason(reason) if reason else chosen).drop()
