"""A pipeline's steps as plain records. Each becomes one asset."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import dagster as dg

from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.results import StepReport, Window
from metadata_assets.engine.context import Run
from metadata_assets.engine.days import COMPLETE
from metadata_assets.engine.delivery import copy as steps
from metadata_assets.engine.delivery import retry
from metadata_assets.orchestration.names import asset_key
from metadata_assets.recipe.loader import Outline
from metadata_assets.sources.base import Stream


def _no_details(run: Run, report: StepReport) -> Json:
    return {}


def _flink_jobs(run: Run, report: StepReport) -> Json:
    from metadata_assets.orchestration.flink.states import jobs_table  # It loads the Flink source.

    return jobs_table(run, report)


@dataclass(frozen=True)
class AssetStep:
    name: str
    """The last part of the asset's key."""
    description: str
    work: Callable[[Run, Window | None, Json], StepReport]
    """Takes the run, the window if it has one, and the values of `config`."""
    deps: Sequence[dg.AssetKey]
    """By their keys before translation."""
    checks: Mapping[str, str]
    """Each check's name and description."""
    stream: str | None = None
    """The stream that it copies, if it copies one."""
    writes: bool = False
    """The target's asset depends on it."""
    by_day: bool = False
    scheduled: bool = True
    """The recipe's schedule runs it, so it can be late."""
    blocking: bool = False
    """A failed check stops the assets that depend on it."""
    kinds: frozenset[str] = frozenset({"python"})
    config: Mapping[str, dg.Field] = field(default_factory=dict)
    details: Callable[[Run, StepReport], Mapping[str, Any]] = _no_details
    """Metadata to show beside the report's figures, such as tables."""


def stream_steps(outline: Outline, *, by_day: bool) -> list[AssetStep]:
    """A step for each stream. Each depends on the one before it."""
    chain: list[AssetStep] = []
    for stream in outline.streams:
        if stream.windowed or not by_day:
            chain.append(stream_step(outline, stream, by_day=by_day, after=chain[-1:]))
    return chain


def stream_step(
    outline: Outline, stream: Stream[Any], *, by_day: bool, after: Sequence[AssetStep]
) -> AssetStep:
    follows_log = any(other.is_change_log for other in outline.streams)
    reconciles = follows_log and stream is outline.streams[-1] and not by_day

    def work(run: Run, window: Window | None, config: Json) -> StepReport:
        report = steps.copy(run, run.pipeline.stream(stream.name), window if by_day else None)
        if reconciles:
            from metadata_assets.engine import mirror

            mirror.reconcile(run)
        return report

    checks = {COMPLETE: "Everything that was asked for was read and delivered.", **stream.checks}
    if stream.writes:
        checks |= retry.CHECKS | dict(outline.sink.checks)
    origin = [asset_key(outline.name, "source", stream.origin[0])] if stream.origin else []
    how = "A backfill copies these by UTC day, and leaves the checkpoint alone." if by_day else ""
    return AssetStep(
        steps.step_name(stream, by_day),
        f"{stream.description} {how}".strip(),
        work,
        deps=[*origin, *(asset_key(outline.name, step.name) for step in after)],
        checks=checks,
        stream=stream.name,
        writes=stream.writes,
        by_day=by_day,
        kinds=frozenset({"python", outline.source.kind or "python"}),
        details=_flink_jobs if stream.name == "flink_jobs" else _no_details,
    )
