"""Whether a pipeline is well, from the state store alone. No source or server is asked."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Literal, get_args

import msgspec

from metadata_assets.core import cron
from metadata_assets.core.errors import Error
from metadata_assets.core.model.report import REMOVALS, UNREAD_SINCE
from metadata_assets.core.model.results import ErrorKind, Outcome
from metadata_assets.core.redaction import redact
from metadata_assets.engine import days, last_start
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.delivery import left_behind, selection, shrinking
from metadata_assets.engine.delivery.guard import held_removals
from metadata_assets.engine.delivery.ownership import keeps_inventory
from metadata_assets.engine.verify.step import can_be_verified
from metadata_assets.recipe.finder import Finder
from metadata_assets.recipe.members import Member
from metadata_assets.recipe.outline import outline
from metadata_assets.state.inventory import WAITING
from metadata_assets.state.notes import (
    HELD_REPAIR,
    LAST_PROOF,
    LAST_RUN_OF_FOLLOW,
    OPEN_VERIFICATION,
    OpenVerification,
    Proof,
)
from metadata_assets.state.runs import StoredStep

ConcernKind = Literal[
    "broken",
    "failed",
    "dead_letters",
    "held",
    "failed_days",
    "unverified",
    "unread",
    "overdue",
    "clock",
    "shrank",
]

FOLLOW_LAG = timedelta(minutes=15)
"""Three of the runs that `follow` is cut into."""
UNREAD_GRACE = timedelta(hours=1)
"""A part of a source may be away this long, as for an upgrade, before that needs attention."""
_CLOCK_SKEW = timedelta(minutes=5)
_CAUSE_LENGTH = 1000

_RUN_AGAIN = "Mend the cause, and run it again."
_AFTER_ERROR: Mapping[ErrorKind, str] = {
    "usage": "Mend the recipe. `metadata-assets check` tries it.",
    "transient": "Run it again once the cause is gone. `metadata-assets check` tries it.",
    "stopped": "Run it again.",
}


@dataclass(frozen=True)
class Concern:
    """One reason why a pipeline needs attention."""

    kind: ConcernKind
    cause: str
    next_step: str
    step: str | None = None
    """The step that it is about, if it is about one."""
    since: datetime | None = None
    """Tells apart concerns of one kind that begin and end by themselves."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "cause", redact(self.cause))  # It may quote an address.


@dataclass(frozen=True, kw_only=True)
class Health:
    """How one recipe is doing. It is well if there is no concern."""

    concerns: list[Concern]
    steps: Mapping[str, StoredStep]
    """The last step of each stream, apart from one that is under way."""
    running: bool = False
    lag: timedelta | None = None
    """How long ago the last run began that read everything, for the stream furthest behind."""
    dead_letters: int = 0
    removals_held: int = 0
    failed_days: list[str]
    last_proof: Proof | None = None
    has_failed_to_load: bool = False

    @property
    def outcome(self) -> Outcome | None:
        """The worst among the streams, so that a run of one does not hide another's failure."""
        outcomes = (step.report.outcome for step in self.steps.values())
        worst = max(outcomes, key=get_args(Outcome).index, default=None)
        return "failed" if self.has_failed_to_load else worst

    @property
    def last_run(self) -> datetime | None:
        return max(self.steps.values(), key=_order).stop_time if self.steps else None


def health(run: RunContext, now: datetime | None = None, after: Sequence[str] = ()) -> Health:
    """Judges the recipe by what was done with its own source and target.

    `after` has the schedules of the pipelines that it comes after.
    """
    pipeline, state = run.pipeline, run.state
    for stream in pipeline.streams:
        if cause := selection.shared_state(run, stream):
            concern = Concern("broken", cause, selection.HOW_TO_PART)
            return Health(concerns=[concern], steps={}, failed_days=[])
    activity = _Activity(run, now := now or datetime.now(UTC))
    letters, held = run.dead_letters().count(), list(_held(run))
    failed_days = days.failed_days(days.open_faults(run))
    proof = state.notes.read(LAST_PROOF) if can_be_verified(pipeline) else None
    proof = proof and msgspec.structs.replace(proof, target=redact(proof.target))
    concerns = [*_left_behind(run), *_failures(activity.steps), *_unread(activity.steps, now)]
    if error := last_start.failure(run):
        cause = f"The last run could not load the recipe: {_one_line(error)}"
        concerns.append(Concern("failed", cause, _RUN_AGAIN))
    if letters:
        advice = "`metadata-assets dead-letters list` says why. Then `retry` or `drop` them."
        concerns.append(Concern("dead_letters", f"Dead letters: {letters:,}.", advice))
    concerns += [concern for concern, _ in held]
    if failed_days:
        cause = f"Backfilled days that are at fault: {days.listed(failed_days)}."
        concerns.append(Concern("failed_days", cause, "Backfill these days again."))
    concerns += _unverified(run, proof) if can_be_verified(pipeline) else ()
    if fall := shrinking.recent(run, now):
        cause = f"The run of {fall.time:%Y-%m-%d %H:%M:%S} UTC {shrinking.words(fall)}."
        concerns.append(Concern("shrank", cause, shrinking.ADVICE))
    return Health(
        concerns=[*concerns, *activity.concerns(after)],
        steps=activity.steps,
        running=activity.running,
        lag=activity.lag,
        dead_letters=letters,
        removals_held=held[0][1] if held else 0,
        failed_days=failed_days,
        last_proof=proof,
        has_failed_to_load=bool(error),
    )


def schedules_before(finder: Finder, member: Member) -> list[str]:
    """Lists the schedules of the pipelines that this one comes after."""
    return sorted({it for it in map(_schedule_of, finder.all_earlier(member)) if it})


@lru_cache(maxsize=1024)
def _schedule_of(member: Member) -> str | None:
    with suppress(Error):  # A broken recipe shows by itself.
        return outline(member).orchestration.schedule
    return None


def _left_behind(run: RunContext) -> Iterator[Concern]:
    for loss in left_behind.losses(run) if run.pipeline.target.sink.resumable else ():
        yield Concern(
            "broken",
            f"The recipe names another source or target than before. {loss.words}.",
            "`metadata-assets state move` carries that over, and `state reset` starts afresh.",
        )


def _failures(steps: Mapping[str, StoredStep]) -> Iterator[Concern]:
    """Dead letters and held removals are left out: they are counted as they are now."""
    for name, step in steps.items():
        report = step.report
        if report.outcome == "unfinished":
            yield Concern("failed", f"{name} was killed.", "Run it again.", name)
        elif error := report.error:
            advice = _AFTER_ERROR.get(error.kind, _RUN_AGAIN)
            yield Concern("failed", f"{name} failed: {_one_line(error.message)}", advice, name)
        elif others := [it for it in report.failures_besides_dead_letters if it.check != REMOVALS]:
            cause = f"{name} was incomplete: {_one_line(others[0].text)}"
            yield Concern("failed", cause, _one_line(others[0].advice) or _RUN_AGAIN, name)


def _unread(steps: Mapping[str, StoredStep], now: datetime) -> Iterator[Concern]:
    """Gives one concern for the parts of a source that stopped answering in the same run."""
    parts = defaultdict[datetime, list[str]](list)
    for step in steps.values():
        for name, seconds in step.report.source.get(UNREAD_SINCE, {}).items():
            parts[datetime.fromtimestamp(seconds, UTC)].append(f"`{name}`")
    advice = "The last run's warnings say why. Bring it back or delete it, and run again."
    for since, names in sorted(parts.items()):
        if now - since > UNREAD_GRACE:
            cause = f"Not read since {since:%Y-%m-%d %H:%M} UTC: {', '.join(sorted(names))}."
            yield Concern("unread", _one_line(cause), advice, since=since)


def _held(run: RunContext) -> Iterator[tuple[Concern, int]]:
    inventory = run.state.inventory(run.pipeline.target.identity)
    if keeps_inventory(run.pipeline) and (cause := held_removals(inventory)):
        advice = "`metadata-assets plan` lists them, and `run --force` applies them."
        yield Concern("held", cause, advice), inventory.count(*WAITING)
    if repair := run.state.notes.read(HELD_REPAIR):
        cause = f"A repair holds the deletion of {repair.aspects:,} aspects. {repair.reason}"
        advice = "`metadata-assets verify --exact --repair --force` applies it."
        yield Concern("held", cause, advice), repair.aspects


def _unverified(run: RunContext, proof: Proof | None) -> Iterator[Concern]:
    again = "Once the cause is gone, run `metadata-assets verify` again."
    attempt = run.state.notes.read(OPEN_VERIFICATION)
    if attempt and attempt.error:
        cause = f"The last verification ended in an error: {_one_line(attempt.error)}"
        yield Concern("unverified", cause, again)
    elif attempt and _was_killed(run, attempt):
        yield Concern("unverified", "The last verification was killed.", again)
    if proof and not proof.passed:
        yield Concern("unverified", f"The last verification failed. {proof.summary}", again)


def _was_killed(run: RunContext, attempt: OpenVerification) -> bool:
    """The note is read once more, since the verification may have ended just now."""
    is_alive = run.state.verification_lock(attempt.run_id).is_taken()
    return not is_alive and run.state.notes.read(OPEN_VERIFICATION) == attempt


class _Activity:
    """What has run, what is under way, and whether that is enough by now."""

    def __init__(self, run: RunContext, now: datetime) -> None:
        state, streams = run.state, run.pipeline.streams
        self._now, self._schedule = now, run.pipeline.recipe.orchestration.schedule
        self._first_stream = streams[0].name if streams else None
        # The lock is looked at on both sides, so that a run which begins or ends meanwhile does
        # not pass for a killed one.
        is_locked = state.is_running
        recent = {stream.name: state.runs.latest_of(stream.name, 2) for stream in streams}
        newest = [found[0] for found in recent.values() if found]
        self._newest = max(newest, key=_order, default=None)
        is_unfinished = self._newest and self._newest.report.outcome == "unfinished"
        is_locked = is_locked or bool(is_unfinished and state.is_running)
        self.running = is_locked and state.runs.last_scope() in (state.runs.scope, "")
        followed_run = state.notes.read(LAST_RUN_OF_FOLLOW)
        self._is_follows = bool(self._newest and self._newest.run_id == followed_run)
        self._is_follows |= self.running and state.is_followed
        under_way = {followed_run, self._newest and self._newest.run_id} if self.running else ()
        self.steps = {
            name: step
            for name, found in recent.items()
            for step in reversed(found)
            if step.report.outcome != "unfinished" or step.run_id not in under_way
        }
        self._checkpoints = [run.checkpoint(stream) for stream in streams]
        # A stream that keeps no checkpoint reads everything in each run.
        whole = [it.stop_time for it in self.steps.values() if it.report.outcome == "succeeded"]
        times = [it.caught_up_to for it in self._checkpoints if it.caught_up_to] or whole
        self.lag = max(now - min(times), timedelta()) if times else None
        self._ahead = max(times, default=now) - now

    def concerns(self, after: Sequence[str]) -> Iterator[Concern]:
        if self._ahead > _CLOCK_SKEW:
            cause = "Its last complete run is dated in the future, so its lag is not known."
            yield Concern("clock", cause, "Set the clocks right, and run it again.")
        look = "See whether its schedule is running, or whether a run hangs."
        if self.running and self._is_follows:
            if self._delay() > FOLLOW_LAG:
                cause = "`follow` is running, but is frozen or far behind."
                advice = "See its log, and restart it if it hangs."
                yield Concern("overdue", cause, advice, self._first_stream)
        elif self._schedule and not (self._newest or self.running):
            yield Concern("overdue", "It has a schedule, and has never run.", look)
        elif self._schedule:
            if self._delay() > cron.age_after_missing(self._schedule, 1):
                yield Concern("overdue", "It is further behind than its schedule allows.", look)
        elif after:
            allowed = max(cron.age_after_missing(it, 1) for it in after)
            if not (self._newest or self.running) or self._delay() > allowed:
                cause = "It has not kept up with the schedules of those that it comes after."
                advice = "See whether each of them succeeds, and whether Dagster runs its sensor."
                yield Concern("overdue", cause, advice)
        # After a failed run it may only be pausing, and that run has been named.
        elif self._is_follows and not any(it.report.error for it in self.steps.values()):
            cause = "`follow` has stopped, and nothing has run since."
            yield Concern("overdue", cause, "Start `metadata-assets follow` again.")

    def _delay(self) -> timedelta:
        """A first copy may take days, so it is judged by its last sign of life."""
        is_first = self.running and self._is_follows
        is_first &= not all(it.caught_up_to for it in self._checkpoints)
        if self.lag is not None and not is_first:
            return self.lag
        signs = [it.moved_at for it in self._checkpoints if it.moved_at]
        signs += [self._newest.began] if self._newest else []
        return self._now - max(signs, default=self._now)


def _order(step: StoredStep) -> int:
    return step.seq


def _one_line(message: str) -> str:
    """The cause is often not on a message's first line."""
    line = " ".join(message.split())
    return line if len(line) <= _CAUSE_LENGTH else f"{line[:_CAUSE_LENGTH]}…"
