"""Keeps a patch from adding an owner whose role the server has under its other spelling."""

from collections.abc import Iterator
from contextlib import suppress

from metadata_assets.clients.gms import reads
from metadata_assets.clients.gms.config import ServerConfig
from metadata_assets.clients.http import Http
from metadata_assets.common.errors import PermanentError
from metadata_assets.model.aspects import Json
from metadata_assets.model.patch import operations
from metadata_assets.model.proposal import Batch, Key, Proposal
from metadata_assets.model.values import pluck
from metadata_assets.transformers.base import changed
from metadata_assets.transformers.fields import OWNERS


def with_stored_roles(batches: Iterator[Batch], server: ServerConfig) -> Iterator[Batch]:
    """Such an owner is patched with the server's own entry, which changes nothing.

    The patch is not dropped, since a mirror would then take the aspect for an extra one.
    """
    stored: dict[Key, list[Json]] = {}

    def change(record: Proposal) -> list[Proposal]:
        if record.key not in stored or not (owners := _added_owners(record)):
            return [record]
        known = {tuple(OWNERS.identity(owner)): owner for owner in stored[record.key]}
        for position, owner in enumerate(owners):
            other = known.get(tuple(OWNERS.identity(owner)), owner)
            if (other.get("type"), other.get("typeUrn")) != (
                owner.get("type"),
                owner.get("typeUrn"),
            ):
                owners[position] = other
        return [record.with_value(OWNERS.patch({"owners": owners}))]

    with Http(server.http_endpoint()) as http:
        for batch in batches:
            keys = [r.key for r in batch.records if r.aspect == OWNERS.aspect and _added_owners(r)]
            stored = {}
            with suppress(PermanentError):  # A token may have the right to write, and not to read.
                stored = {r.key: pluck(r.json(), "owners", dict) for r in reads.current(http, keys)}
            yield changed(batch, change, only=OWNERS.aspect)


def _added_owners(record: Proposal) -> list[Json]:
    """The owners that a transformer's patch adds. Empty for any other record."""
    if record.change_type == "PATCH":
        with suppress(ValueError, LookupError, TypeError, AttributeError):  # A source's own patch.
            patch = record.json()
            owners = [operation["value"] for operation in operations(patch)]
            keys = patch["arrayPrimaryKeys"]["owners"]
            if keys == list(OWNERS.keys) and operations(
                OWNERS.patch({"owners": owners})
            ) == operations(patch):
                return owners
    return []
