"""Keeps a window, a retry or a repair from leaving an older value over the incremental run's.

Such a run notes when it began, and ends by resending the keys that changed since. If it dies
first, its note stays, and the next incremental run resends them.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from metadata_assets.core.chunks import chunks
from metadata_assets.core.model.keyset import KeySet
from metadata_assets.core.model.results import Window
from metadata_assets.engine.delivery.channel import Channel
from metadata_assets.state.checkpoints import Checkpoint
from metadata_assets.state.locks import Lock


@contextmanager
def resend_concurrent_changes(
    channel: Channel, name: str, *, sync: bool = False
) -> Iterator[Checkpoint]:
    """Gives the checkpoint of this name, which is removed when the block has ended well."""
    run, source = channel.run, channel.source
    run.hold(_lock(channel, name), f"Another run over {name}")
    checkpoints = run.checkpoints(channel.stream)
    checkpoint, sent = checkpoints.load(name) or Checkpoint(), None
    # What an earlier attempt sent is not known, so after one every changed key is resent.
    if not checkpoint.catch_up_from:
        sent = channel.track_keys()
        checkpoint.catch_up_from = source.by_key.clock() if source.by_key else run.stop_time
        checkpoint.log_end = source.change_log.end() if source.change_log else None
    checkpoint.window = source.window
    checkpoints.save(checkpoint, name)
    yield checkpoint
    if sent is None or sent:
        _catch_up(channel, checkpoint, sent, sync=sync)
    checkpoints.remove(name)


def finish_abandoned_runs(channel: Channel) -> None:
    """Resends the changes that a killed window, retry or repair did not get to."""
    checkpoints = channel.run.checkpoints(channel.stream)
    for name in [name for name, kept in checkpoints.by_name().items() if kept.catch_up_from]:
        if not (lock := _lock(channel, name)).acquire():
            continue
        try:
            if (checkpoint := checkpoints.load(name)) and checkpoint.catch_up_from:
                _catch_up(
                    channel, checkpoint, None, checkpoint.window and Window(*checkpoint.window)
                )
                checkpoint.catch_up_from = checkpoint.log_end = None
                if checkpoint.position:
                    checkpoints.save(checkpoint, name)
                else:
                    checkpoints.remove(name)
        finally:
            lock.release()


def _catch_up(
    channel: Channel,
    checkpoint: Checkpoint,
    sent: KeySet | None,
    interrupted: Window | None = None,
    *,
    sync: bool = False,
) -> None:
    """Resends what has changed among the `sent` keys, or among all if those are not known."""
    by_key, log = channel.source.by_key, channel.source.change_log
    if by_key and checkpoint.catch_up_from:
        changed = by_key.changed_since(checkpoint.catch_up_from, interrupted)
        for keys in chunks(key for key in changed if sent is None or key in sent):
            channel.send_current(keys, sync=sync)
    if log and checkpoint.log_end:  # Deletions and rollbacks leave no new row.
        batches = log.replay(checkpoint.log_end, lambda urn: sent is None or (urn, "") in sent)
        channel.send(channel.transformed(batches))


def _lock(channel: Channel, name: str) -> Lock:
    return channel.run.state.lock(f"{channel.ledger.route.digest} {name}")
