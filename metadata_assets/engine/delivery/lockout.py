"""Keeps every write from taking away the access of the token that makes it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from metadata_assets.clients.gms.privileges import token_user
from metadata_assets.clients.readers import open_api
from metadata_assets.core.errors import PermanentError
from metadata_assets.core.model.proposal import Batch, Proposal, Refusal, is_removed
from metadata_assets.core.model.report import Report
from metadata_assets.core.model.values import pluck
from metadata_assets.engine.context import RunContext

_USER, _GROUP, _POLICY = "urn:li:corpuser:", "urn:li:corpGroup:", "urn:li:dataHubPolicy:"
_PREFIXES = (_USER, _GROUP, _POLICY)
_GROUP_FIELDS = {"groupMembership": "groups", "nativeGroupMembership": "nativeGroups"}
_ACCESS_ASPECTS = frozenset({"status", "corpUserStatus", "roleMembership", *_GROUP_FIELDS})
_POLICY_INFO = "dataHubPolicyInfo"
_UNTOLD = (
    "The target does not tell whose token this is, so no user, group or policy is deleted "
    "without `--force`."
)


def is_about_access(urn: str) -> bool:
    """Says whether this is a user, a group or a policy."""
    return urn.startswith(_PREFIXES)


class Lockout:
    """Knows which records would lock the token out. The server is asked when one first might."""

    def __init__(self, run: RunContext, report: Report) -> None:
        self._is_forced, self._report = run.force, report
        places = run.pipeline.target.places
        self._server = next((it.api for it in places if it.api and it.sink.resumable), None)

    def screen(self, batch: Batch) -> tuple[Batch, list[Proposal]]:
        """Gives the batch without such records, and those records.

        If the server does not name the token's user, a deletion that might be one is refused.
        """
        if not (self._server and any(it.urn.startswith(_PREFIXES) for it in batch.records)):
            return batch, []
        passed, left, refused = list[Proposal](), list[Proposal](), list(batch.refused)
        for record in batch.records:
            if self.threatens(record):
                left.append(record)
                self._report.warn(_why_left(record))
            elif _removes_entity(record) and not (self._user or self._is_forced):
                refused.append(Refusal(record, _UNTOLD))
            else:
                passed.append(record)
        return replace(batch, records=passed, refused=refused), left

    def harmless(self, records: Sequence[Proposal]) -> list[Proposal]:
        """Leaves out only the records that are known to lock the token out."""
        left = self.screen(Batch(records))[1]
        return [record for record in records if record not in left]

    def threatens(self, record: Proposal) -> bool:
        """Says whether it changes the user's access, or removes a group or policy that gives it."""
        urn = record.urn
        if not (self._server and urn.startswith(_PREFIXES)):
            return False
        if urn.startswith(_USER):
            return (record.aspect in _ACCESS_ASPECTS or record.deletes_entity) and urn == self._user
        drops_rights = record.change_type == "DELETE" and record.aspect == "roleMembership"
        if not ((drops_rights or _removes_entity(record)) and self._user):
            return False
        if urn.startswith(_GROUP):
            return urn in self._groups
        actors = self._read(urn, _POLICY_INFO, "actors.users", "actors.groups")
        return not actors.isdisjoint({self._user, *self._groups})

    @cached_property
    def _user(self) -> str | None:
        assert self._server
        try:
            with open_api(self._server) as api:
                return token_user(api.http)
        except PermanentError:
            self._report.warn(
                "The target does not tell whose token this is, so that user's role, status and "
                "groups may be overwritten."
            )
            return None

    @cached_property
    def _groups(self) -> set[str]:
        assert self._user
        return {urn for it in _GROUP_FIELDS.items() for urn in self._read(self._user, *it)}

    def _read(self, urn: str, aspect: str, *paths: str) -> set[str]:
        assert self._server
        with open_api(self._server) as api:
            values = [stored.json() for stored in api.current([(urn, aspect)])]
        return {name for value in values for path in paths for name in pluck(value, path)}


def _removes_entity(record: Proposal) -> bool:
    """Soft deletion counts too, and a policy is nothing without its one aspect."""
    if not is_about_access(record.urn):
        return False
    if record.change_type == "DELETE":
        return record.is_key_aspect or record.aspect == _POLICY_INFO
    return record.aspect == "status" and is_removed(record)


def _why_left(record: Proposal) -> str:
    if record.urn.startswith(_USER):
        return (
            f"{record.urn} is the token's own user, so it is not deleted, and its role, status "
            "and groups stay as the target has them."
        )
    return f"{record.urn} is not deleted, since the token's own user may have its rights from it."
