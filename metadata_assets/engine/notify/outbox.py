"""Stores each recipient's messages with what it then knows, and sends them in order."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta

from metadata_assets.core.errors import Error
from metadata_assets.core.model.changes import total
from metadata_assets.core.model.report import log
from metadata_assets.engine.notify import message, sending
from metadata_assets.engine.notify.audience import Audience
from metadata_assets.engine.notify.events import News
from metadata_assets.recipe.notify import Recipient
from metadata_assets.state.notifications import TOLD, Told
from metadata_assets.state.pipeline import PipelineState
from metadata_assets.state.store import has_spare_store, spare_store

_MAX_WAITING, _MAX_AGE = 20, timedelta(days=7)
_LOCK_SECONDS = 30

Judge = Callable[[Recipient, Told, datetime], News]
"""Finds what is news to a recipient, and notes in its record that it is told."""


def post(
    state: PipelineState, audience: Audience, look: Callable[[], Judge], *, with_changes: bool
) -> None:
    """`look` is called under the lock, so that an older view never follows a newer one."""
    distinct = {it.id: it for it in audience.recipients if it.url}.values()
    with state.lock("notify").held(_LOCK_SECONDS):
        judge, now = look(), datetime.now(UTC)
        with state.atomically():
            changes = total(state.notifications.take_news() if with_changes else ())
            for recipient in distinct:
                stored = state.notes.read(note := TOLD.of(recipient.id))
                told = state.notes.read(note) or Told(now)
                news = judge(recipient, told, now)
                news.breaking = changes if "breaking" in recipient.events else None
                if news.events:
                    told.outbox.append(message.of_news(audience.subject, news, now))
                told.outbox = [it for it in told.outbox if now - it.time < _MAX_AGE][-_MAX_WAITING:]
                if told != stored:
                    state.notes.write(note, told)
    for recipient in distinct:
        _flush(state, recipient)


def take_over_from_spare(state: PipelineState, recipients: Sequence[Recipient]) -> None:
    """Moves what was told while the state store was down into it, so that the end is told too."""
    if not has_spare_store():
        return
    with spare_store() as store, state.lock("notify").held(_LOCK_SECONDS):
        spare = PipelineState(store, state.pipeline)
        for note in (TOLD.of(recipient.id) for recipient in recipients):
            if meanwhile := spare.notes.read(note):
                told = state.notes.read(note) or Told(meanwhile.since)
                told.unloadable = meanwhile.unloadable or told.unloadable
                told.outbox += [it for it in meanwhile.outbox if it not in told.outbox]
                state.notes.write(note, told)
                spare.notes.remove(note)


def _flush(state: PipelineState, recipient: Recipient) -> None:
    """A message leaves the outbox once it is sent, so a kill between the two repeats it."""
    note, sender = TOLD.of(recipient.id), state.lock(f"notify {recipient.id}")
    while (told := state.notes.read(note)) and told.outbox and sender.acquire():
        try:
            for waiting in (state.notes.read(note) or told).outbox:
                sending.send(recipient, waiting)
                with state.lock("notify").held(_LOCK_SECONDS):
                    told = state.notes.read(note) or told
                    told.outbox = [it for it in told.outbox if it != waiting]
                    state.notes.write(note, told)
        except Error as error:
            log.warning(
                f"A notification to {recipient.service}:// was not sent. The next run tries "
                f"again. {error}"
            )
            return
        finally:
            sender.release()
