"""Keeps a patch of `domainAssociations` from removing an entity's other domains.

A server derives `domains` from the patched associations. A row from before DataHub 1.7 has none,
so it would be left with only the domains that the patch adds. For such a row, the patch is made to
add the existing domains first.
"""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from metadata_assets.clients.gms import reads
from metadata_assets.clients.gms.config import ServerConfig
from metadata_assets.clients.http import Http
from metadata_assets.model.patch import operations, pointer
from metadata_assets.model.proposal import Batch, Proposal
from metadata_assets.model.values import pluck
from metadata_assets.transformers.base import changed

_ASPECT, _ASSOCIATIONS = "domains", "domainAssociations"
_REMEMBERED_URNS = 50_000


def keeping_other_domains(batches: Iterator[Batch], server: ServerConfig) -> Iterator[Batch]:
    # Any write gives a row its associations, and a recent one may not be readable yet.
    written: OrderedDict[str, None] = OrderedDict()
    with ExitStack() as stack:
        http = None  # Most runs have no such patch, and ask nothing.
        for batch in batches:
            at_risk = []
            for record in [record for record in batch.records if record.aspect == _ASPECT]:
                if record.urn not in written and _association_keys(record):
                    at_risk.append(record.key)
                written[record.urn] = None
                written.move_to_end(record.urn)
            while len(written) > _REMEMBERED_URNS:
                written.popitem(last=False)
            if at_risk:
                http = http or stack.enter_context(Http(server.http_endpoint()))
                rows = {row.urn: row.json() for row in reads.current(http, at_risk)}
                existing = {
                    name: pluck(row, "domains")
                    for name, row in rows.items()
                    if not row.get(_ASSOCIATIONS)
                }
                batch = changed(batch, partial(_adding_first, existing), only=_ASPECT)
            yield batch


def _association_keys(record: Proposal) -> list[str]:
    """The fields by which a patch names associations. Empty for any other record."""
    if record.change_type != "PATCH" or record.syntax_error():
        return []
    return pluck(record.json(), f"arrayPrimaryKeys.{_ASSOCIATIONS}")


def _adding_first(existing: dict[str, list[str]], record: Proposal) -> list[Proposal]:
    """Takes the entity out of `existing`, since a later patch must not add its domains again."""
    if not (domains := existing.pop(record.urn, None)):
        return [record]
    patch, keys = record.json(), _association_keys(record)
    operations(patch)[:0] = [
        {
            "op": "add",
            "path": pointer([_ASSOCIATIONS, *(name if key == "domain" else "" for key in keys)]),
            "value": {"domain": name},
        }
        for name in domains
    ]
    return [record.with_value(patch)]
