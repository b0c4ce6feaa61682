"""Where a scan of the topic starts, and what the topic has lost since the checkpoint."""

from collections.abc import Iterator

import msgspec

from metadata_assets.kafka.cluster import Extent, Offsets
from metadata_assets.model.aspects import Json


class Bookmark(msgspec.Struct, frozen=True):
    offsets: Offsets
    """The next to read in each partition."""
    topic_id: str | None = None

    @classmethod
    def read(cls, position: Json | None) -> "Bookmark | None":
        return msgspec.convert(position, cls, str_keys=True) if position else None

    def position(self) -> Json:
        position: Json = msgspec.to_builtins(self, str_keys=True)
        return position


def resume(
    saved: Bookmark | None, topic_id: str | None, extents: dict[int, Extent]
) -> tuple[Offsets, list[str], int]:
    """The offsets to start at, each loss in words, and the number of messages known to be lost."""
    oldest = {partition: extent.low for partition, extent in extents.items()}
    if not saved:
        return oldest, [], 0
    renamed = bool(saved.topic_id and topic_id and saved.topic_id != topic_id)
    if renamed or saved.offsets.keys() - extents.keys():
        loss = "It was deleted and made anew, with whatever was unread. We read it from its start."
        return oldest, [loss], 0
    # A partition that the checkpoint does not know was added after it, and began at 0.
    wanted = {partition: saved.offsets.get(partition, 0) for partition in extents}
    starts = {
        n: wanted[n] if low <= wanted[n] <= high else low for n, (low, high) in extents.items()
    }
    removed = sum(max(0, oldest[partition] - offset) for partition, offset in wanted.items())
    return starts, list(_losses(wanted, extents)), removed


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
