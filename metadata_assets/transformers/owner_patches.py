"""Keeps a patch from adding an owner whose role the server has under its other spelling."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial

from metadata_assets.clients.gms.config import ServerConfig
from metadata_assets.clients.readers import open_api
from metadata_assets.core.errors import Error, TransientError
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.patch import operations
from metadata_assets.core.model.proposal import Batch, Key, Proposal
from metadata_assets.core.model.report import Report
from metadata_assets.core.model.values import pluck
from metadata_assets.transformers.base import changed
from metadata_assets.transformers.fields import OWNERS


def with_stored_roles(
    batches: Iterator[Batch], server: ServerConfig, report: Report
) -> Iterator[Batch]:
    """Patches such an owner with the server's own entry, which changes nothing.

    The patch is not dropped, since a mirror would then take the aspect for an extra one.
    A failed read stops nothing: a token may only write, and Kafka takes records while GMS is down.
    """
    with ExitStack() as stack:
        reader, is_down = None, False
        for batch in batches:
            keys = [r.key for r in batch.records if r.aspect == OWNERS.aspect and _added_owners(r)]
            if keys and not is_down:
                try:
                    reader = reader or stack.enter_context(open_api(server))
                    stored = {record.key: record for record in reader.current(keys)}
                except Error as error:
                    is_down = isinstance(error, TransientError)  # Each batch would wait for it.
                    report.warn(
                        "The target's owners could not be read, so one that it has under a role's "
                        f"other spelling may be listed twice. {error}"
                    )
                else:
                    batch = changed(batch, partial(_respelled, stored), only=OWNERS.aspect)
            yield batch


def _respelled(stored: dict[Key, Proposal], record: Proposal) -> list[Proposal]:
    target = stored.get(record.key)
    if not target or target.syntax_error() or not (owners := _added_owners(record)):
        return [record]
    known = {tuple(OWNERS.identity(it)): it for it in pluck(target.json(), "owners", dict)}
    respelled = []
    for owner in owners:
        other = known.get(tuple(OWNERS.identity(owner)), owner)
        is_spelled_alike = all(other.get(key) == owner.get(key) for key in ("type", "typeUrn"))
        respelled.append(owner if is_spelled_alike else other)
    if respelled == owners:
        return [record]
    return [record.with_value(record.json() | OWNERS.patch({"owners": respelled}))]


def _added_owners(record: Proposal) -> list[Json]:
    """Returns the owners that a transformer's patch adds, and none for any other record."""
    if record.change_type == "PATCH":
        with suppress(ValueError, LookupError, TypeError, AttributeError):  # A source's own patch.
            patch = record.json()
            owners = [operation["value"] for operation in operations(patch)]
            ours = OWNERS.patch({"owners": owners})
            has_our_keys = patch["arrayPrimaryKeys"]["owners"] == list(OWNERS.keys)
            if has_our_keys and operations(ours) == operations(patch):
                return owners
    return []
