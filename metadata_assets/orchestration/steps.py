"""The engine's steps, with what Dagster shows of each as an asset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import dagster as dg

from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.report import (
    BREAKING_CHANGES,
    COMPLETE,
    DEAD_LETTERS,
    SHRANK,
    VERIFIED,
)
from metadata_assets.engine import steps
from metadata_assets.engine.days import DAILY_VERIFICATION
from metadata_assets.engine.delivery import shrinking
from metadata_assets.engine.steps import Step
from metadata_assets.orchestration.names import asset_key
from metadata_assets.recipe.outline import Outline

_FLAGS = {
    "exact": "Also fail on what only the target has, and on gaps in the proof, as a mirror does.",
    "repair": "Resend what is missing or different. If exact, delete what only the target has.",
    "force": "Delete past the limit, and the target's own users, groups and policies.",
}


@dataclass(frozen=True)
class AssetStep:
    """One of the engine's steps as an asset."""

    step: Step
    name: str
    """The last part of the asset's key."""
    description: str
    deps: Sequence[dg.AssetKey]
    """The keys of the assets before it, untranslated."""
    checks: Mapping[str, str]
    """Each check's name and description."""
    kinds: frozenset[str] = frozenset({"python"})
    config: Mapping[str, dg.Field] = field(default_factory=dict)

    @property
    def by_day(self) -> bool:
        return self.step.by_day

    @property
    def writes(self) -> bool:
        return bool(self.step.stream and self.step.stream.writes)

    def configured(self, config: Json) -> Step:
        return steps.verification(by_day=self.by_day, **config) if self.config else self.step


def as_assets(outline: Outline, chain: Sequence[Step]) -> list[AssetStep]:
    """Makes an asset of each step, which depends on the one before it."""
    assets: list[AssetStep] = []
    for step in chain:
        deps = [asset_key(outline.name, before.name) for before in assets[-1:]]
        assets.append(_copy(outline, step, deps) if step.stream else _verification(step, deps))
    return assets


def _copy(outline: Outline, step: Step, deps: list[dg.AssetKey]) -> AssetStep:
    stream = step.stream
    assert stream
    checks = {COMPLETE: "Everything that was asked for was read and delivered.", **stream.checks}
    if stream.writes:
        checks |= {DEAD_LETTERS: "No record waits as a dead letter.", **outline.sink.checks}
    if stream.writes and outline.sink.resumable and not step.by_day:
        checks[BREAKING_CHANGES] = "No entity is gone, and no column was dropped or retyped."
    if shrinking.may_be_watched(outline.source_type, stream, outline.streams):
        checks[SHRANK] = "It did not list a quarter fewer entities than the last run."
    how = " A backfill copies these by UTC day, and leaves the checkpoint alone." * step.by_day
    kinds = frozenset({outline.source.kind or (stream.origin[1] if stream.origin else "python")})
    return AssetStep(step, step.name, stream.description + how, deps, checks, kinds)


def _verification(step: Step, deps: list[dg.AssetKey]) -> AssetStep:
    return AssetStep(
        step,
        DAILY_VERIFICATION if step.by_day else step.name,
        "Reads the target back, and compares each aspect with the source's.",
        deps,
        {VERIFIED: "The target holds every aspect of the source, with the same value."},
        config={flag: dg.Field(bool, False, description=text) for flag, text in _FLAGS.items()},
    )
