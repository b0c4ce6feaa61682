"""Keeps a patch of `domainAssociations` from removing an entity's other domains.

A server derives `domains` from the patched associations, so a value that has none is left with only
the domains that the patch adds. A row from before DataHub 1.7 has none. Nor has a value that was
sent without them in the patch's own transaction, as queued records may be. In both cases the patch
is made to add the value's associations first.
"""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial

from metadata_assets.clients.gms.config import ServerConfig
from metadata_assets.clients.readers import open_api
from metadata_assets.core.model import aspects, patch
from metadata_assets.core.model.apply import apply
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.proposal import Batch, Proposal
from metadata_assets.core.model.report import Report
from metadata_assets.core.model.values import pluck
from metadata_assets.transformers.base import changed

_ASPECT, _ASSOCIATIONS = "domains", "domainAssociations"
_REMEMBERED_URNS = 50_000

_Recent = OrderedDict[str, list[Proposal]]
"""Each entity's changes of its domains since its last whole value, which may not be stored yet."""


def keeping_other_domains(
    batches: Iterator[Batch], server: ServerConfig, report: Report
) -> Iterator[Batch]:
    recent = _Recent()
    with ExitStack() as stack:
        reader = None  # Most runs have no such patch, and ask nothing.
        for batch in batches:
            changes = [record for record in batch.records if _changes_domains(record)]
            if patched := [record.key for record in changes if _association_keys(record)]:
                reader = reader or stack.enter_context(open_api(server))
                stored, refused = reader.current_where_allowed(patched)
                for error in refused.values():
                    report.warn(
                        "The target's domains could not be read, so their patches go as they are. "
                        f"Each replaces the domains that were set before DataHub 1.7. {error}"
                    )
                rows = {row.urn: row.value for row in stored}
                batch = changed(batch, partial(_adding_first, recent, rows))
            else:
                for record in changes:
                    _remember(recent, record)
            yield batch


def _changes_domains(record: Proposal) -> bool:
    return record.aspect == _ASPECT or record.deletes_entity


def _association_keys(record: Proposal) -> list[str]:
    """Returns the fields by which a patch names associations, and none for any other record."""
    if record.change_type != "PATCH" or record.syntax_error():
        return []
    return pluck(record.json(), f"arrayPrimaryKeys.{_ASSOCIATIONS}")


def _remember(recent: _Recent, record: Proposal) -> None:
    earlier = recent.pop(record.urn, [])
    bare = Proposal(record.urn, _ASPECT, record.value, change_type=record.change_type)
    recent[record.urn] = [*earlier, bare] if record.is_conditional else [bare]
    if len(recent) > _REMEMBERED_URNS:
        recent.popitem(last=False)


def _adding_first(recent: _Recent, rows: dict[str, bytes], record: Proposal) -> list[Proposal]:
    if not _changes_domains(record):
        return [record]
    earlier, keys = recent.get(record.urn, []), _association_keys(record)
    _remember(recent, record)
    if not keys or not (at_risk := _at_risk(rows.get(record.urn), earlier)):
        return [record]
    value = record.json()
    patch.operations(value)[:0] = [
        {"op": "add", "path": _path(association, keys), "value": association}
        for association in at_risk
    ]
    return [record.with_value(value)]


def _at_risk(row: bytes | None, earlier: Sequence[Proposal]) -> list[Json]:
    """Returns the associations that the value implies, unless a patch will find them stored."""
    stored = pluck(aspects.loads(row or b"{}"), _ASSOCIATIONS, dict)
    if any(_ASSOCIATIONS.encode() in it.value for it in earlier) or (stored and not earlier):
        return []
    for change in earlier:
        with suppress(ValueError):  # The server will refuse that one.
            row = apply(change, row)
    domains = pluck(aspects.loads(row or b"{}"), "domains")
    kept = [association for association in stored if association.get("domain") in domains]
    associated = {association["domain"] for association in kept}
    return kept + [{"domain": name} for name in domains if name not in associated]


def _path(association: Json, keys: Sequence[str]) -> str:
    return patch.pointer([_ASSOCIATIONS, *(patch.key_text(association, key) for key in keys)])
