"""Decides what is news to a recipient, by comparing a pipeline's health with what it was told."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from metadata_assets.core.model.changes import Changes
from metadata_assets.engine.health import Concern, ConcernKind
from metadata_assets.recipe.notify import Event
from metadata_assets.state.notifications import Told, Unloadable

_EVENTS: Mapping[ConcernKind, Event] = {
    "broken": "failed",
    "failed": "failed",
    "dead_letters": "failed",
    "failed_days": "failed",
    "unverified": "failed",
    "unread": "failed",
    "held": "held",
    "overdue": "overdue",
    "clock": "overdue",
    "shrank": "shrank",
}
_ALARMS = {"failed", "held", "overdue"}
"""The events that last until a recovery."""
_UNLOADABLE_LASTS = timedelta(days=1)
"""A watcher that has not seen its fault for this long is taken to be gone."""
RUN = "run"
"""The observer that is no watcher."""


@dataclass
class News:
    """What one message is to say."""

    concerns: list[Concern] = field(default_factory=list)
    has_recovered: bool = False
    breaking: Changes | None = None

    @property
    def events(self) -> list[Event]:
        found = [_EVENTS[concern.kind] for concern in self.concerns]
        found += ["recovered"] if self.has_recovered else []
        found += ["breaking"] if self.breaking else []
        return list(dict.fromkeys(found))


def of_health(
    told: Told,
    events: Collection[Event],
    scope: str,
    concerns: Sequence[Concern],
    observer: str,
    now: datetime,
) -> News:
    """Finds the concerns that have begun, or that all have ended, and notes them in `told`."""
    # One who wants only recoveries hears of each. Any other hears of those that it waits for.
    followed = {*events} if _ALARMS & {*events} else {*events, *_ALARMS}
    concerns = [it for it in concerns if _EVENTS[it.kind] in followed]
    before, states = told.states.pop(scope, []), sorted(set(map(_state, concerns)))
    if states:
        told.states[scope] = states
    was_alarmed = any(map(_is_alarm, before))
    if (fault := told.unloadable) and (
        fault.observer == observer
        or (fault.observer != RUN and now - fault.time > _UNLOADABLE_LASTS)
    ):
        was_alarmed, told.unloadable = True, None
    begun = [it for it in concerns if _state(it) not in before and _EVENTS[it.kind] in events]
    if told.unloadable and told.unloadable.observer == RUN:  # It has told of its failed start.
        begun = [it for it in begun if it.kind != "failed" or it.step]
    if told.unloadable or any(it.kind in ("broken", "failed", "held") for it in concerns):
        begun = [it for it in begun if it.kind != "overdue"]  # That follows from the other.
    is_alarmed = told.unloadable or any(map(_is_alarm, states))
    return News(begun, was_alarmed and not is_alarmed and "recovered" in events)


def of_unloadable(
    told: Told, events: Collection[Event], concern: Concern, observer: str, now: datetime
) -> News:
    """A sensor may lack a variable that runs have. So only who saw this fault sees its end."""
    fault = told.unloadable
    if "failed" in events and not (fault and fault.observer != observer):
        told.unloadable = Unloadable(observer, now)
    return News([concern] if told.unloadable and not fault else [])


def _state(concern: Concern) -> str:
    """Each shrinking is news. An outage is not, when only its error's words have changed."""
    if concern.since:
        return f"{concern.kind} {concern.since.isoformat()}"
    return concern.cause if concern.kind == "shrank" else concern.kind


def _is_alarm(state: str) -> bool:
    return state.partition(" ")[0] in _EVENTS
