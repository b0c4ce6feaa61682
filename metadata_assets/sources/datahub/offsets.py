"""Where a scan of the topic starts, and what the topic has lost since the checkpoint."""

from collections.abc import Iterator

import msgspec

from metadata_assets.clients.kafka.cluster import Extent, Offsets
from metadata_assets.model.aspects import Json


class Bookmark(msgspec.Struct, frozen=True, omit_defaults=True):
    offsets: Offsets
    """The next to read in each partition."""
    topic_id: str | None = None
    losses: tuple[str, ...] = ()
    """A sentence for each loss. Kept until a scan ends, so that a retried scan reports it too."""
    lost: int = 0
    """The number of messages in them, as far as it is known."""

    @classmethod
    def read(cls, position: Json | None) -> "Bookmark | None":
        return msgspec.convert(position, cls, str_keys=True) if position else None

    def position(self) -> Json:
        position: Json = msgspec.to_builtins(self, str_keys=True)
        return position


def resume(saved: Bookmark | None, topic_id: str | None, extents: dict[int, Extent]) -> Bookmark:
    """Where to start, and which unread messages the topic no longer has."""
    oldest = {partition: extent.low for partition, extent in extents.items()}
    if not saved:
        return Bookmark(oldest, topic_id)
    replaced = bool(saved.topic_id and topic_id and saved.topic_id != topic_id)
    if replaced or saved.offsets.keys() - extents.keys():
        loss = "It was deleted and made anew, with whatever was unread. We read it from its start."
        return Bookmark(oldest, topic_id, (*saved.losses, loss), saved.lost)
    # A partition that the checkpoint does not know was added after it, and began at 0.
    wanted = {partition: saved.offsets.get(partition, 0) for partition in extents}
    return Bookmark(
        {n: wanted[n] if low <= wanted[n] <= high else low for n, (low, high) in extents.items()},
        topic_id,
        (*saved.losses, *_losses(wanted, extents)),
        saved.lost + sum(max(0, oldest[partition] - wanted[partition]) for partition in extents),
    )


def _losses(wanted: Offsets, extents: dict[int, Extent]) -> Iterator[str]:
    for partition, (low, high) in extents.items():
        offset = wanted[partition]
        if offset < low:
            yield (
                f"Partition {partition} no longer has {low - offset:,} unread messages, offsets "
                f"{offset} to {low - 1}: retention removed them."
            )
        elif offset > high:
            yield (
                f"Partition {partition} ends at offset {high}, before the checkpoint at {offset}, "
                "so it was made anew or cut short. We read it from its start."
            )
