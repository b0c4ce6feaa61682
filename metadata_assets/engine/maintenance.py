"""What an operator does to a pipeline's state between runs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import sqlalchemy as sa

from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.report import Report
from metadata_assets.core.model.results import RunReport, StepReport
from metadata_assets.engine.context import Run
from metadata_assets.engine.delivery import copy as steps
from metadata_assets.engine.delivery.retry import DEAD_LETTERS
from metadata_assets.engine.delivery.selection import claim_state
from metadata_assets.engine.verify.last_proof import last_proof
from metadata_assets.recipe.loader import load
from metadata_assets.state import checkpoints, dead_letters, runs, tables
from metadata_assets.state.checkpoints import Checkpoint, Route
from metadata_assets.state.records import entity_id
from metadata_assets.state.store import StateStore


@contextmanager
def opened(recipe: Path) -> Iterator[Run]:
    pipeline = load(recipe)
    with StateStore() as store, Run(pipeline, store) as run:
        yield run


def _routes(run: Run) -> list[Route]:
    return [run.route(stream) for stream in (*run.pipeline.streams, steps.OWN_RECORDS)]


def _our_letters(run: Run) -> sa.ColumnElement[bool]:
    return sa.or_(*(route.rows_of(tables.dead_letters) for route in _routes(run)))


def count_letters(run: Run) -> int:
    ours = _our_letters(run)
    with run.store.transaction() as connection:
        return sum(dead_letters.reasons(connection, ours).values())


def describe(run: Run) -> Json:
    name, routes, letters = run.pipeline.name, _routes(run), count_letters(run)
    proof = last_proof(run.store, name)
    with run.store.transaction() as connection:
        return {
            "pipeline": name,
            "checkpoints": [
                route._asdict() | {"name": kind, "in_use": route in routes} | _shown(checkpoint)
                for route, kind, checkpoint in checkpoints.of_pipeline(connection, name)
            ],
            "dead_letters": letters,
            "last_proof": msgspec.to_builtins(proof),
        }


def kept_elsewhere(run: Run) -> str | None:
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


def last_runs_of(run: Run, step_names: Sequence[str], count: int) -> list[RunReport]:
    """The last runs that had one of these steps, newest first."""
    name, c = run.pipeline.name, tables.steps.c
    query = sa.select(c.run_id).where(c.pipeline == name, c.step.in_(step_names))
    query = query.group_by(c.run_id).order_by(sa.func.max(c.began).desc()).limit(count)
    with run.store.transaction() as connection:
        run_ids = connection.scalars(query).all()
        return [report for it in run_ids if (report := runs.report(connection, name, it))]


def failures_besides_dead_letters(step: StepReport) -> list[str]:
    """Those that delivering or dropping the dead letters would not put right."""
    letters = step.failed_checks.get(DEAD_LETTERS)
    return [text for text in step.failures if not letters or text != letters.message]


def last_runs(run: Run, count: int) -> list[RunReport]:
    with run.store.transaction() as connection:
        return runs.latest(connection, run.pipeline.name, count)


def _shown(checkpoint: Checkpoint) -> Json:
    position, reached = dict(checkpoint.position or {}), checkpoint.caught_up_to
    for fingerprints in ("seen", "undated"):
        position.pop(fingerprints, None)
    for name, unit in (("awaited", "entities"), ("inferred", "entities"), ("unparsable", "rows")):
        if name in position:
            position[name] = f"{len(position[name]):,} {unit}"
    if "urns" in position:
        position = {"entities": len(position["urns"])}
    if "jobs" in position:  # A connector's own state.
        position = {"jobs": ", ".join(position["jobs"])}
    return {
        "position": position,
        "caught_up_to": reached and reached.isoformat(timespec="seconds"),
        "lag_seconds": reached and round((datetime.now(UTC) - reached).total_seconds()),
    }


def reset(run: Run, to: datetime | None) -> None:
    run.hold_pipeline()
    if to and to > run.stop_time:
        raise UsageError("--to is in the future, so what is written until then would be lost.")
    starts = {}
    for stream in run.pipeline.streams:
        if to and (position := run.queries(stream, run.scan(Report())).position_at(to)):
            starts[run.route(stream)] = Checkpoint(position)
    if to and not starts:
        raise UsageError(f"{run.pipeline.path} reads nothing that has a time. Leave out --to.")
    for stream in run.pipeline.streams:
        claim_state(run, stream, from_any=True)
    # Only its change log tells a mirror what was deleted since its last run.
    logs = [run.route(stream) for stream in run.pipeline.streams if stream.is_change_log]
    routes = [route for route in _routes(run) if route not in logs]
    with run.store.transaction() as connection:
        for route, name, checkpoint in checkpoints.of_pipeline(connection, run.pipeline.name):
            if route not in routes:
                continue
            if checkpoint.began:  # A window that is under way or abandoned still has to catch up.
                checkpoint.position = None
                checkpoints.save(connection, route, checkpoint, name)
            else:
                checkpoints.remove(connection, route, name)
        for route, checkpoint in starts.items():
            checkpoints.save(connection, route, checkpoint)


def letters(run: Run, *, values: bool) -> Iterator[Json]:
    ours = _our_letters(run)
    for letter in dead_letters.by_reason(run.store, ours):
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


def retry_letters(run: Run) -> RunReport:
    if not (sink := run.pipeline.recipe.sink).plugin.resumable:
        raise UsageError(
            f"The sink {sink.type} is written whole by each run. Use `metadata-assets run`."
        )
    for stream in (*run.pipeline.streams, steps.OWN_RECORDS):
        ours = run.route(stream).rows_of(tables.dead_letters)
        if next(dead_letters.pages(run.store, ours), None):
            steps.retry(run, stream)
    run.finish()
    return run.report()


def drop_letters(run: Run, ids: Sequence[str], reason: str | None) -> int:
    """Those with one of these ids or URNs, and this text in their reason."""
    c, conditions = tables.dead_letters.c, [_our_letters(run)]
    if ids:
        entities = [entity_id(urn) for urn in ids if urn.startswith("urn:")]
        conditions.append(sa.or_(c.id.in_(ids), *(c.id.startswith(it) for it in entities)))
    if reason:
        texts = (c.reason, c.reason_group)
        conditions.append(sa.or_(*(text.contains(reason, autoescape=True) for text in texts)))
    with run.store.transaction() as connection:
        return dead_letters.drop(connection, *conditions)
