"""Where a server cannot apply a patch, we apply it to the stored aspect and send the result."""

from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from metadata_assets.clients.gms import releases, restli
from metadata_assets.clients.gms.config import ServerConfig
from metadata_assets.clients.readers import open_api
from metadata_assets.core.model.apply import apply
from metadata_assets.core.model.proposal import Batch, Key, Proposal
from metadata_assets.transformers.base import changed

# The release from which we rely on a server to apply the patches that we make.
_PATCHED_SINCE = {
    "ownership": (1, 3),
    "globalTags": (1, 3),
    "glossaryTerms": (1, 6),
    "domains": (1, 7),
    "browsePaths": None,
}
_REMEMBERED_VALUES = 50_000


def merged(batches: Iterator[Batch], server: ServerConfig) -> Iterator[Batch]:
    """Turns the patches that this server's release cannot apply into whole values.

    Where the token may not read the stored value, the patch is sent, and the server judges it.
    """
    with open_api(server) as reader:
        release = releases.parsed(restli.server_version(reader.http, patient=True))
        merged_by_us = {
            name for name, since in _PATCHED_SINCE.items() if not since or release < since
        }
        # A value that we sent recently may not be stored yet, so it overrides the stored one.
        latest: dict[Key, bytes] = {}
        unreadable = set[str]()

        def merge(record: Proposal) -> list[Proposal]:
            if record.aspect in merged_by_us and not record.change_type.startswith("CREATE"):
                if record.change_type == "PATCH":
                    if record.key not in latest and record.entity_type in unreadable:
                        return [record]
                    value = apply(record, latest.get(record.key) or None, now=None)
                    record = replace(record, value=value or b"", change_type="UPSERT")
                latest.pop(record.key, None)  # Moves it to the end of the order.
                latest[record.key] = record.value
            return [record]

        for batch in batches:
            keys = [
                record.key
                for record in batch.records
                if record.change_type == "PATCH" and record.aspect in merged_by_us
            ]
            stored, refused = reader.current_where_allowed(key for key in keys if key not in latest)
            unreadable.update(refused)
            latest.update((record.key, record.value) for record in stored)
            yield changed(batch, merge)
            for key in list(islice(latest, max(0, len(latest) - _REMEMBERED_VALUES))):
                del latest[key]
