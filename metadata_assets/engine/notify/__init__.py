"""Tells a recipe's `notify` recipients of each change in its health, and of breaking changes.

A run tells at its end, and a host tells why it could not start one. What no run can tell, such as
a kill or a missed schedule, `watch` finds. A message that cannot be sent fails nothing.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from metadata_assets.core import cron
from metadata_assets.core.errors import Error, TransientError, describe
from metadata_assets.core.model.report import Finding, log, probe
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.health import Concern, Health, health, schedules_before
from metadata_assets.engine.last_start import load_for_run, where_it_ran
from metadata_assets.engine.notify import events, message, outbox, sending
from metadata_assets.engine.notify.audience import Audience
from metadata_assets.engine.notify.events import RUN, News
from metadata_assets.recipe.address import RecipeAddress
from metadata_assets.recipe.finder import Finder, only_member
from metadata_assets.recipe.loader import Pipeline, load
from metadata_assets.recipe.members import Member, selected
from metadata_assets.recipe.notify import Recipient
from metadata_assets.state.notifications import Told
from metadata_assets.state.pipeline import PipelineState
from metadata_assets.state.store import StateStore, spare_store

_RETRIES_LAST = timedelta(minutes=5)
"""For this long after an outage, a watcher leaves it to the run, which may be tried again."""


def after_run(run: RunContext, link: str | None) -> None:
    if not run.pipeline.options.preview:  # Its success would pass for a recovery.
        with _failing_nothing():
            _tell(run, link, RUN)


@contextmanager
def telling_errors(run: RunContext, link: str | None, *, is_retried: bool) -> Iterator[None]:
    """Surrounds a run's work. With `is_retried`, an outage is left to the next try."""
    try:
        yield
    except Exception as error:
        if not (run.pipeline.options.preview or (is_retried and isinstance(error, TransientError))):
            with _failing_nothing():
                try:
                    _tell(run, link, RUN)
                except Error as of_store:
                    _tell_without_store(Audience.of(run.pipeline, link), of_store, RUN)
        raise


@contextmanager
def starting(
    given: RecipeAddress | Member, link: str | None = None, *, is_retried: bool = False
) -> Iterator[None]:
    """Surrounds what a host does before a run, since an error there leaves no report."""
    try:
        yield
    except Error as error:
        if not (is_retried and isinstance(error, TransientError)):
            tell_refusal(given, error, link)
        raise


def tell_refusal(given: RecipeAddress | Member, error: Error, link: str | None = None) -> None:
    """Tells the recipients of each of these pipelines why it cannot run."""
    for member in _members(given):
        with _failing_nothing():
            if (audience := Audience.of_written(member, link)).recipients:
                try:
                    with StateStore() as store:
                        _tell_fault(store, audience, error, RUN)
                except Error:
                    _tell_without_store(audience, error, RUN)


def load_to_run(given: RecipeAddress | Member, *, is_noted: bool = False) -> Pipeline:
    """Loads a pipeline, and tells its recipients if that fails or the state store is down.

    With `is_noted`, a failure to load also counts as the pipeline's last run.
    """
    member = only_member(given) if isinstance(given, RecipeAddress) else given
    with starting(member):
        pipeline = load_for_run(member) if is_noted else load(member)
        if pipeline.recipe.notify:
            StateStore().close()
        return pipeline


def watch(
    finder: Finder,
    members: Iterable[Member],
    observer: str,
    link: str | None = None,
    last_resort: Callable[[str], str | None] | None = None,
    *,
    owns_process: bool = False,
) -> None:
    """Looks at each pipeline that has recipients.

    `observer` names the caller, and `last_resort` gives the variables that only its host has.
    A caller that `owns_process` looks from the working directory of each pipeline's last run.
    """
    watched = {it: it for it in members if it.written.get("notify")}
    if not watched:
        return
    if last_resort:
        watched = {
            it: replace(it, variables=it.variables.with_last_resort(last_resort)) for it in watched
        }
    try:
        store = StateStore()
    except Error as error:
        for member in watched.values():
            with _failing_nothing():
                _tell_without_store(Audience.of_written(member, link), error, observer)
        return
    with store:
        for listed, member in watched.items():
            with _failing_nothing():
                try:
                    pipeline = load(member)
                except Error as error:
                    _tell_fault(store, Audience.of_written(member, link), error, observer)
                    continue
                here = RunContext(pipeline, PipelineState(store, pipeline.name, pipeline.scope))
                after = schedules_before(finder, listed)
                with where_it_ran(here) if owns_process else nullcontext(here) as run:
                    _tell(run, link, observer, after)


def findings(pipeline: Pipeline, *, sends: bool) -> Iterator[Finding]:
    """Checks each recipient's URL, and with `sends` sends it a test message."""

    def attempt(recipient: Recipient) -> str:
        sending.service_for(recipient)
        if not sends:
            return "the URL is valid. `check --notify` sends a test"
        subject = Audience.of(pipeline, None).subject
        sending.send(recipient, message.of_test(subject, recipient.events))
        return "a test message was sent"

    recipients = [it for it in pipeline.recipe.notify if it.url]
    for recipient in recipients:
        yield probe(f"notify {recipient.service}://", partial(attempt, recipient))
    if sends and not recipients:
        yield Finding("notify", "failed", "the recipe names no recipient under `notify`.")


@contextmanager
def _failing_nothing() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning(f"Notifications are left to the next run. {describe(error)}")


def _tell(run: RunContext, link: str | None, observer: str, after: Sequence[str] = ()) -> None:
    pipeline, state = run.pipeline, run.state
    if not pipeline.recipe.notify:
        return
    # A watcher leaves what a run is doing for that run's one message, unless the run hangs.
    if observer != RUN and state.is_running and not state.is_followed:
        concerns = health(run, after=after).concerns
        if not any(concern.kind == "overdue" for concern in concerns):
            return

    def look() -> outbox.Judge:
        return partial(_news, run, health(run, after=after), observer, after)

    outbox.take_over_from_spare(state, pipeline.recipe.notify)
    # A watcher may lack a URL that the runs have, and would use up that recipient's news.
    with_changes = observer == RUN or all(it.url for it in pipeline.recipe.notify)
    outbox.post(state, Audience.of(pipeline, link), look, with_changes=with_changes)


def _news(
    run: RunContext,
    found: Health,
    observer: str,
    after: Sequence[str],
    recipient: Recipient,
    told: Told,
    now: datetime,
) -> News:
    if observer != RUN and _may_be_retried(found, now):
        return News()
    concerns, scope = found.concerns, run.pipeline.scope
    own = run.pipeline.recipe.orchestration.schedule
    waits = (cron.age_after_missing(it, 1) for it in ([own] if own else after))
    if not (found.steps or found.running) and now - told.since < max(waits, default=timedelta()):
        concerns = [it for it in concerns if it.kind != "overdue"]  # Its first run is not due yet.
    # A run does not know the schedules that it comes after, so only a copy ends their delay.
    has_copied = any(step.run_id == run.id for step in found.steps.values())
    if observer == RUN and not has_copied and "overdue" in told.states.get(scope, ()):
        concerns = [*concerns, Concern("overdue", "", "")]
    return events.of_health(told, recipient.events, scope, concerns, observer, now)


def _may_be_retried(found: Health, now: datetime) -> bool:
    return any(
        now - step.began < timedelta(seconds=step.report.timing.seconds) + _RETRIES_LAST
        for step in found.steps.values()
        if step.report.timing and step.report.error and step.report.error.kind == "transient"
    )


def _tell_fault(
    store: StateStore,
    audience: Audience,
    error: Error,
    observer: str,
    patience: timedelta = timedelta(),
) -> None:
    """Tells why the pipeline cannot run, once a recipient's record is as old as `patience`."""
    cause = f"It cannot run: {' '.join(str(error).split())}"
    concern = Concern("broken", cause, "Mend the cause. `metadata-assets check` tries a recipe.")

    def judge(recipient: Recipient, told: Told, now: datetime) -> News:
        if patience and now - told.since < patience:
            return News()
        return events.of_unloadable(told, recipient.events, concern, observer, now)

    state = PipelineState(store, audience.pipeline)
    outbox.post(state, audience, lambda: judge, with_changes=False)


def _tell_without_store(audience: Audience, error: Error, observer: str) -> None:
    """A watcher waits, since a restart of the database that failed no run is no news."""
    if audience.recipients:
        patience = timedelta() if observer == RUN else _RETRIES_LAST
        with spare_store() as spare:
            _tell_fault(spare, audience, error, observer, patience)


def _members(given: RecipeAddress | Member) -> list[Member]:
    if isinstance(given, Member):
        return [given]
    with suppress(Error):  # Then no recipient can be read.
        return selected(Finder(lenient=True).listing([given.path]).members, given.select)
    return []
