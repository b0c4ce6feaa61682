"""Tells a recipe's `notify` recipients of each change in its health, and of breaking changes.

A run calls `after_run`. What no run can tell, such as a kill or a missed schedule, `watch` finds.
Neither raises an error, since a message that cannot be sent must fail nothing.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

from metadata_assets.core import cron
from metadata_assets.core.errors import Error, describe
from metadata_assets.core.model.report import Finding, log, probe
from metadata_assets.core.model.values import pluck
from metadata_assets.engine.context import RunContext
from metadata_assets.engine.health import Concern, Health, health, schedules_before
from metadata_assets.engine.last_start import load_for_run
from metadata_assets.engine.notify import events, message, outbox, sending
from metadata_assets.engine.notify.events import News
from metadata_assets.engine.notify.message import Subject
from metadata_assets.recipe import variables
from metadata_assets.recipe.address import RecipeAddress
from metadata_assets.recipe.loader import Pipeline, load
from metadata_assets.recipe.members import Finder, Member, only_member, title
from metadata_assets.recipe.notify import Recipient
from metadata_assets.state.notifications import Told
from metadata_assets.state.pipeline import PipelineState
from metadata_assets.state.store import StateStore

_RUN = "run"
_RETRIES_LAST = timedelta(minutes=5)
"""For this long after an outage, a watcher leaves it to the run, which may be tried again."""


def after_run(run: RunContext, link: str | None) -> None:
    if not run.pipeline.options.preview:  # Its success would pass for a recovery.
        with _failing_nothing():
            _tell(run, link, _RUN)


def watch(
    finder: Finder, members: Iterable[Member], observer: str, link: str | None = None
) -> None:
    """Looks at each pipeline that has recipients. `observer` names the caller."""
    for member in members:
        if member.written.get("notify"):
            with _failing_nothing(), StateStore() as store:
                try:
                    pipeline = load(member)
                except Error as error:
                    _tell_unloadable(store, member, error, link, observer)
                    continue
                state = PipelineState(store, pipeline.name, pipeline.scope)
                _tell(RunContext(pipeline, state), link, observer, schedules_before(finder, member))


def load_to_run(given: RecipeAddress | Member, *, is_noted: bool = False) -> Pipeline:
    """Loads a pipeline. If that fails, its recipients are told before the error is raised.

    With `is_noted`, the failure also counts as the pipeline's last run.
    """
    member = only_member(given) if isinstance(given, RecipeAddress) else given
    try:
        return load_for_run(member) if is_noted else load(member)
    except Error as error:
        if member.written.get("notify"):
            with _failing_nothing(), StateStore() as store:
                _tell_unloadable(store, member, error, None, _RUN)
        raise


def findings(pipeline: Pipeline, *, sends: bool) -> Iterator[Finding]:
    """Checks each recipient's URL, and with `sends` sends it a test message."""

    def attempt(recipient: Recipient) -> str:
        sending.service_for(recipient)
        if not sends:
            return "the URL is valid. `check --notify` sends a test"
        sending.send(recipient, message.of_test(_subject(pipeline, None), recipient.events))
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
    if observer != _RUN and state.is_running and not state.is_followed:
        concerns = health(run, after=after).concerns
        if not any(concern.kind == "overdue" for concern in concerns):
            return

    def look() -> outbox.Judge:
        return partial(_news, run, health(run, after=after), observer, after)

    outbox.post(state, _subject(pipeline, link), pipeline.recipe.notify, look, with_changes=True)


def _news(
    run: RunContext,
    found: Health,
    observer: str,
    after: Sequence[str],
    recipient: Recipient,
    told: Told,
    now: datetime,
) -> News:
    if observer != _RUN and _may_be_retried(found, now):
        return News()
    concerns, scope = found.concerns, run.pipeline.scope
    own = run.pipeline.recipe.orchestration.schedule
    waits = (cron.age_after_missing(it, 1) for it in ([own] if own else after))
    if not (found.steps or found.running) and now - told.since < max(waits, default=timedelta()):
        concerns = [it for it in concerns if it.kind != "overdue"]  # Its first run is not due yet.
    # A run does not know the schedules that it comes after, so only a copy ends their delay.
    has_copied = any(step.run_id == run.id for step in found.steps.values())
    if observer == _RUN and not has_copied and "overdue" in told.states.get(scope, ()):
        concerns = [*concerns, Concern("overdue", "", "")]
    return events.of_health(told, recipient.events, scope, concerns, observer, now)


def _may_be_retried(found: Health, now: datetime) -> bool:
    return any(
        now - step.began < timedelta(seconds=step.report.timing.seconds) + _RETRIES_LAST
        for step in found.steps.values()
        if step.report.timing and step.report.error and step.report.error.kind == "transient"
    )


def _tell_unloadable(
    store: StateStore, member: Member, error: Error, link: str | None, observer: str
) -> None:
    """Tells those recipients whose own entries can be read."""
    recipients, entries = list[Recipient](), member.written["notify"]
    for entry in entries if isinstance(entries, list) else ():
        with suppress(ValueError, Error):
            recipients.append(
                Recipient.model_validate(variables.expand_all(entry, member.variables))
            )
    block = variables.expand_those_set(member.written.get("orchestration"), member.variables)
    subject = Subject(
        title(member.name, member.path), pluck(block, "owners"), link or _file_link(member.path)
    )
    cause = f"The recipe cannot be loaded: {' '.join(str(error).split())}"
    concern = Concern("broken", cause, "Mend it. `metadata-assets check` tries a recipe.")

    def judge(recipient: Recipient, told: Told, now: datetime) -> News:
        return events.of_unloadable(told, recipient.events, concern, observer, now)

    state = PipelineState(store, member.name)
    outbox.post(state, subject, recipients, lambda: judge, with_changes=False)


def _subject(pipeline: Pipeline, link: str | None) -> Subject:
    owners = pipeline.recipe.orchestration.owners
    return Subject(title(pipeline.name, pipeline.path), owners, link or _file_link(pipeline.path))


def _file_link(recipe: Path) -> str:
    return recipe.absolute().as_uri()
