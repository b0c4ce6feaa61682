"""Puts news into words: the pipeline, its owners, each cause and its next step."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from metadata_assets.core import environment, printable
from metadata_assets.core.redaction import redact
from metadata_assets.engine.notify.events import News
from metadata_assets.recipe.notify import Event
from metadata_assets.state.notifications import Message

_HEADLINES: dict[Event, str] = {
    "failed": "failed",
    "recovered": "recovered",
    "held": "holds removals",
    "breaking": "made breaking changes",
    "shrank": "shrank",
    "overdue": "is overdue",
}
_CHANGES_SHOWN, _DEPENDENTS_SHOWN = 5, 5
_LINE_LENGTH = 1200
_AFTER_BREAKING = (
    "Tell the owners of what it reaches. `metadata-assets changes` lists the changes, and "
    "`metadata-assets undo` takes a run back."
)


class Subject(NamedTuple):
    """The pipeline that a message is about."""

    name: str
    owners: Sequence[str]
    link: str


def of_news(subject: Subject, news: News, now: datetime) -> Message:
    headline = " and ".join(_HEADLINES[event] for event in news.events)
    return _message(subject, headline, [*news.events], [*_lines(news)], now)


def of_test(subject: Subject, events: Sequence[Event]) -> Message:
    lines = [f"This is a test. These events will be told here: {', '.join(events)}."]
    return _message(subject, "can send notifications", [], lines, datetime.now(UTC))


def _lines(news: News) -> Iterator[str]:
    if news.has_recovered:
        yield "Its runs succeed again, and nothing is held or overdue."
    for concern in news.concerns:
        yield f"Cause: {concern.cause}"
        yield f"Next step: {concern.next_step}"
    if changes := news.breaking:
        yield f"Changes: {changes.sentence}."
        yield from changes.breaking_lines(_CHANGES_SHOWN, _DEPENDENTS_SHOWN)
        yield f"Next step: {_AFTER_BREAKING}"


def _message(
    subject: Subject, headline: str, events: list[str], lines: list[str], now: datetime
) -> Message:
    name = f"{subject.name} ({chosen})" if (chosen := environment.name()) else subject.name
    owners = ", ".join(subject.owners) or "none are named"
    opening = f"Pipeline: {name}. Owners: {owners}. Time: {now:%Y-%m-%d %H:%M} UTC."
    title, *body = map(_safe, [f"{name} {headline}", opening, *lines])
    return Message(events, title, body, subject.link, now)


def _safe(text: str) -> str:
    line = printable.line(redact(text))
    return line if len(line) <= _LINE_LENGTH else f"{line[:_LINE_LENGTH]}…"
