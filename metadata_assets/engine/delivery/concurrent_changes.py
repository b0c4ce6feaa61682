"""Keeps a window, a retry or a repair from leaving an older value over the incremental run's.

Such a run notes when it began, and ends by resending the keys that changed since. If it dies
first, its note stays, and the next incremental run resends them.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from metadata_assets.core.chunks import chunks
from metadata_assets.core.model.proposal import Key
from metadata_assets.core.model.results import Window
from metadata_assets.engine.delivery.channel import Channel
from metadata_assets.state import checkpoints
from metadata_assets.state.checkpoints import Checkpoint
from metadata_assets.state.locks import Lock


@contextmanager
def resend_concurrent_changes(
    channel: Channel, name: str, *, sync: bool = False
) -> Iterator[Checkpoint]:
    """Gives the checkpoint of this name, which is removed when the block has ended well."""
    store, route = channel.run.store, channel.route
    channel.run.hold(_lock(channel, name), f"Another run over {name}")
    now, log_end = channel.queries.clock(), channel.queries.log_end()
    with store.transaction() as connection:
        checkpoint = checkpoints.load(connection, route, name) or Checkpoint()
        # What an earlier attempt sent is not known, so after one every changed key is resent.
        sent = None if checkpoint.began else channel.track_keys()
        if not checkpoint.began:
            checkpoint.log_end = log_end
        checkpoint.began = began = checkpoint.began or now
        checkpoint.window = channel.scan.window
        checkpoints.save(connection, route, checkpoint, name)
    yield checkpoint
    if channel.scan.current and (sent is None or sent):
        changed = channel.queries.changed_since(began, completed=True)
        resend(channel, (key for key in changed if sent is None or key in sent), sync=sync)
    if sent is None or sent:
        _replay_log(channel, checkpoint, lambda urn: sent is None or (urn, "") in sent)
    with store.transaction() as connection:
        checkpoints.remove(connection, route, name)


def finish_abandoned_runs(channel: Channel) -> None:
    """Resend the changes that a killed window, retry or repair did not get to."""
    store, route = channel.run.store, channel.route
    with store.transaction() as connection:
        stored = checkpoints.of_pipeline(connection, route.pipeline)
    for name in [name for other, name, kept in stored if other == route and kept.began]:
        lock = _lock(channel, name)
        if not lock.acquire():
            continue
        try:
            with store.transaction() as connection:
                checkpoint = checkpoints.load(connection, route, name)
            if not checkpoint or not checkpoint.began:
                continue
            if channel.scan.current:
                scan = replace(
                    channel.scan, window=checkpoint.window and Window(*checkpoint.window)
                )
                queries = channel.run.queries(channel.stream, scan)
                resend(channel, queries.changed_since(checkpoint.began, completed=False))
            _replay_log(channel, checkpoint, lambda urn: True)
            checkpoint.began = checkpoint.log_end = None
            with store.transaction() as connection:
                checkpoints.remove(connection, route, name)
                if checkpoint.position:
                    checkpoints.save(connection, route, checkpoint, name)
        finally:
            lock.release()


def _replay_log(channel: Channel, checkpoint: Checkpoint, was_sent: Callable[[str], bool]) -> None:
    """Deletions and rollbacks leave no new row, so only a mirror's change log has them."""
    if checkpoint.log_end:
        channel.send(channel.transformed(channel.queries.replay_log(checkpoint.log_end, was_sent)))


def resend(channel: Channel, keys: Iterable[Key], *, sync: bool = False) -> None:
    for part in chunks(keys):
        channel.send_current(part, sync=sync)


def _lock(channel: Channel, name: str) -> Lock:
    return channel.run.store.lock(f"{channel.route.pipeline} {channel.route.digest} {name}")
