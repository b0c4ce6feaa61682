"""The way of a proposal from its request, or from the backlog, into storage."""

import json
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from tests.services.gms import (
    conformance,
    hooks,
    model,
    releases,
    timeseries,
    urns,
    validators,
    versioning,
)
from tests.services.gms.backlog import Failures
from tests.services.gms.messages import Key, Proposal, Rejected, Request, no_such_action
from tests.services.gms.patch import apply_patch
from tests.services.gms.privileges import ACTOR
from tests.services.gms.rewrites import synced_domains
from tests.services.gms.store import Store
from tests.services.gms.validators import invalid

if TYPE_CHECKING:
    from tests.services.gms.server import GMS

Value = dict[str, Any]

_UNSUPPORTED = {"DELETE", "RESTATE"}
_OPERATIONS = {"CREATE_ENTITY": "create", "DELETE": "delete"}


def from_request(gms: "GMS", request: Request) -> Any:
    if gms.faults.no_batch_action and request.action == "ingestProposalBatch":
        raise no_such_action(request)
    _authorize(gms, request.proposals)
    accepted = _accepted(gms, request.proposals, by_system=False)
    versioned = _index_timeseries(gms, accepted, is_async=request.is_async)
    if request.is_async:
        gms.backlog.accept(versioned)
    else:
        _commit(gms, versioned, by_system=False)
    return {"value": "success"}


def from_backlog(gms: "GMS", proposals: Sequence[Proposal]) -> Failures:
    """Returns those that failed alone. Raises Rejected if all did."""
    accepted = _accepted(gms, proposals, by_system=True)
    return _commit(gms, _index_timeseries(gms, accepted, is_async=False), by_system=True)


def _authorize(gms: "GMS", proposals: Sequence[Proposal]) -> None:
    refused = [
        f"HttpStatus: 403 Urn: {proposal.urn}"
        for proposal in proposals
        if not gms.privileges.allows(_OPERATIONS.get(proposal.change_type, "write"), proposal.urn)
    ]
    if refused:
        raise Rejected(403, f"User {ACTOR} is unauthorized to modify entity: {', '.join(refused)}")


def _authorize_execution(gms: "GMS", proposal: Proposal) -> None:
    """A validator does this, so its refusal is no 403."""
    if proposal.aspect == "dataHubExecutionRequestInput" and gms.release >= (1, 3):
        _check_readable(proposal)
        source = proposal.value.get("source", {}).get("ingestionSource")
        if source and not gms.privileges.allows("execute", source):
            raise invalid(proposal, "Doesn't have permissions to execute this Ingestion")


def _accepted(gms: "GMS", proposals: Sequence[Proposal], *, by_system: bool) -> list[Proposal]:
    """Those that pass the checks which come before any write."""
    accepted, skipped = [], []
    for proposal in proposals:
        if _is_skipped(gms, proposal):
            skipped.append(proposal)
            continue
        if not by_system:
            gms.faults.strike("refuse", proposal)
            _authorize_execution(gms, proposal)
        _check_aspect_name(gms, proposal)
        if proposal.change_type not in _UNSUPPORTED:
            _check_readable(proposal)
            if not gms.alternate_validation and proposal.change_type != "PATCH":
                _valid_value(gms, proposal, proposal.value)
            if gms.checks_model and proposal.change_type != "PATCH":
                validators.check_annotated_urns(gms.store, proposal)
            validators.check_proposed(gms.store, proposal, by_system=by_system)
        accepted.append(proposal)
    gms.skipped += skipped
    return accepted


def _is_skipped(gms: "GMS", proposal: Proposal) -> bool:
    """Whether the server logs this proposal, drops it, and still answers 200."""
    name = proposal.entity_type
    if not gms.entity_type(name):
        raise Rejected(422, f"Failed to find entity with name {name} in EntityRegistry")
    is_valid_urn = conformance.is_valid_urn if gms.checks_model else urns.is_well_formed
    if not is_valid_urn(proposal.urn, strict=gms.strict_urns):
        return True
    if urns.type_of(proposal.urn).lower() != name.lower():
        raise Rejected(422, f"URN entity type does not match MCP entity type {name}")
    return not gms.alternate_validation and (
        proposal.change_type in _UNSUPPORTED or not _is_json(proposal)
    )


def _is_json(proposal: Proposal) -> bool:
    is_patch = (proposal.change_type, proposal.content_type) == (
        "PATCH",
        "application/json-patch+json",
    )
    return is_patch or proposal.content_type == "application/json"


def _check_aspect_name(gms: "GMS", proposal: Proposal) -> None:
    if not proposal.aspect:
        raise Rejected(500, "Aspect name is required for create and update operations")
    if not gms.knows(proposal.entity_type, proposal.aspect):
        raise Rejected(422, f"Unknown aspect {proposal.aspect} for entity {proposal.entity_type}")
    if model.is_timeseries(proposal.aspect) and proposal.change_type != "UPSERT":
        raise invalid(proposal, f"ChangeType not supported: {proposal.change_type}")


def _check_readable(proposal: Proposal) -> None:
    if not _is_json(proposal):
        raise Rejected(400, f"{proposal.content_type} content type is not supported")
    try:
        value = proposal.value
    except (ValueError, RecursionError) as error:
        raise Rejected(500, f"Failed to deserialize DataMap: {error}") from error
    if proposal.change_type != "PATCH" and not isinstance(value, dict):
        raise Rejected(500, "Failed to deserialize DataMap: JSON text for object must start with {")


def _valid_value(gms: "GMS", proposal: Proposal, value: Value) -> Value:
    """The value without the fields that the model lacks. Raises Rejected if it does not fit."""
    gms.faults.strike("invalidate", proposal)
    if gms.checks_model and proposal.aspect not in gms.custom_aspects:
        try:
            value = conformance.trimmed(proposal.aspect, value)
        except conformance.Invalid as error:
            raise invalid(proposal, f"Invalid format for aspect. Cause: {error}") from error
    if model.is_timeseries(proposal.aspect) and (reason := timeseries.why_unindexable(value)):
        raise invalid(proposal, reason)
    return value


def _index_timeseries(gms: "GMS", proposals: list[Proposal], *, is_async: bool) -> list[Proposal]:
    """Timeseries values go first, and stay whatever follows. Returns the other proposals."""
    series = [proposal for proposal in proposals if model.is_timeseries(proposal.aspect)]
    if series and gms.rewrites.default_aspects:
        keys = [_key_proposal(proposal.urn) for proposal in series]
        if is_async:
            gms.backlog.accept(keys)
        else:
            _commit(gms, keys, by_system=True)
    for proposal in series:
        if gms.faults.strike("discard", proposal):
            continue
        try:
            value = _valid_value(gms, proposal, proposal.value)
        except Rejected:  # Under alternate validation only the indexer looks, and tells nobody.
            gms.skipped.append(proposal)
        else:
            gms.index.add(proposal, gms.rewrites.apply(gms.store, proposal.aspect, value, {}))
    return [proposal for proposal in proposals if not model.is_timeseries(proposal.aspect)]


def _key_proposal(urn: str) -> Proposal:
    raw = json.dumps(urns.key_of(urn)).encode()
    return Proposal(urn, urns.key_aspect(urn), raw, urns.type_of(urn), by_server=True)


def _commit(gms: "GMS", proposals: list[Proposal], *, by_system: bool) -> Failures:
    """One transaction. Of several values for one aspect, only the last is stored."""
    store, rewrites = gms.store, gms.rewrites
    if unsupported := _UNSUPPORTED & {proposal.change_type for proposal in proposals}:
        raise Rejected(500, f"ChangeType not supported: {sorted(unsupported)}")
    staged: dict[Key, tuple[Proposal, Value]] = {}
    side_effects: dict[Key, tuple[Proposal, Value]] = {}
    as_sent: dict[Key, Value] = {}  # What a later patch in the batch sees: no rewrites yet.
    failures: Failures = []
    for proposal in proposals:
        if not proposal.by_server and gms.faults.strike("discard", proposal):
            continue
        row = store.row(*proposal.key)
        current = as_sent.get(proposal.key, row and row.value)
        try:
            sent = _new_value(gms, proposal, current)
            value = rewrites.apply(store, proposal.aspect, sent, current or {})
            value = releases.without_newer_fields(gms.release, proposal.aspect, value)
            effects = versioning.side_effects(store, *proposal.key, value)
            effects = list(effects) if rewrites.is_latest else []
        except (KeyError, TypeError, AttributeError) as error:  # Only where no model is checked.
            raise invalid(proposal, f"the value does not fit its schema: {error!r}") from error
        try:
            if not _meets_conditions(store, proposal):
                continue
            validators.check_before_commit(store, proposal, value)
            if rewrites.is_latest:
                versioning.check_member(store, proposal, value)
        except Rejected as error:
            if not by_system:
                raise
            failures.append((proposal, str(error)))
            continue
        as_sent[proposal.key], staged[proposal.key] = sent, (proposal, value)
        side_effects |= {key: (proposal, changed) for key, changed in effects}
    _write(gms, staged | side_effects)
    return failures


def _new_value(gms: "GMS", proposal: Proposal, current: Value | None) -> Value:
    if len(proposal.urn) > 500:
        raise Rejected(500, "Data truncation: Data too long for column 'urn' at row 1")
    if gms.rewrites.default_aspects and proposal.aspect == urns.key_aspect(proposal.urn):
        return urns.key_of(proposal.urn)  # Whatever was sent.
    value = proposal.value
    if proposal.change_type == "PATCH":
        migrates = gms.rewrites.migrate_domains and b"/domainAssociations" in proposal.raw
        if migrates and current:
            current = synced_domains(current, {})
        value = apply_patch(proposal.aspect, current, value, gms.release)
        if migrates:
            value = synced_domains(value, current or {})
    if gms.alternate_validation or gms.checks_model or proposal.change_type == "PATCH":
        value = _valid_value(gms, proposal, value)
    return releases.without_newer_fields(gms.release, proposal.aspect, value)


def _is_generic(proposal: Proposal) -> bool:
    """Such a patch is turned into a new proposal, without the system metadata and the headers."""
    patch = proposal.change_type == "PATCH" and proposal.value
    return isinstance(patch, dict) and bool(
        patch.get("arrayPrimaryKeys") or patch.get("forceGenericPatch")
    )


def _meets_conditions(store: Store, proposal: Proposal) -> bool:
    rows = store.versions.get(proposal.urn, {}).get(proposal.aspect)
    version = str(len(rows)) if rows else "-1"
    headers = {} if _is_generic(proposal) else proposal.headers
    if (expected := headers.get("If-Version-Match", version)) != version:
        raise Rejected(422, f"Expected version {expected}, actual version {version}")
    conflicts = {"CREATE": rows, "CREATE_ENTITY": store.exists(proposal.urn)}
    if not conflicts.get(proposal.change_type):
        return True
    if proposal.headers.get("If-None-Match") == "*":
        return False
    raise Rejected(422, f"Cannot perform {proposal.change_type}: {proposal.urn} already exists")


def _write(gms: "GMS", rows: dict[Key, tuple[Proposal, Value]]) -> None:
    store = gms.store
    new_urns = dict.fromkeys(urn for urn, _ in rows if not store.exists(urn))
    changed: dict[Key, Value] = {}  # Each with its previous value.
    for key, (proposal, value) in rows.items():
        if not proposal.by_server:
            row = store.row(*key)
            if row and _is_equal(gms, key[1], row.value, value):
                value = row.value
            else:
                changed[key] = store.value(*key)
            raw = proposal.raw if value is proposal.value else None
            store.put(*key, value, raw, {} if _is_generic(proposal) else proposal.system_metadata)
    add_default_aspects(gms, new_urns)
    if gms.runs_hooks:
        for key, previous in changed.items():
            hooks.after_change(gms, *key, previous)


def _is_equal(gms: "GMS", aspect: str, stored: Value, value: Value) -> bool:
    has_schema = gms.checks_model and aspect not in gms.custom_aspects
    return stored == value or (has_schema and conformance.are_equal(aspect, stored, value))


def add_default_aspects(gms: "GMS", new_urns: Iterable[str]) -> None:
    store = gms.store
    for urn in new_urns:
        for aspect, value in gms.rewrites.defaults(urn).items():
            if not store.row(urn, aspect):
                store.put(urn, aspect, value, is_default=True)
