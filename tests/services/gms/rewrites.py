"""The ways in which a real server stores something other than what it was sent."""

from dataclasses import dataclass, field
from typing import Any

from tests.services.gms import model, urns
from tests.services.gms.messages import Rejected
from tests.services.gms.store import Store

Value = dict[str, Any]

_WITH_PLATFORM = {
    "dataset", "chart", "dashboard", "dataFlow", "dataJob", "dataProcess", "mlModel",
    "mlFeatureTable", "mlModelDeployment", "mlModelGroup",
}  # fmt: skip
_NO_STAGE = "urn:li:lifecycleStageType:__NONE__"


@dataclass(slots=True)
class Rewrites:
    default_aspects: bool = False  # The key, browsePathsV2 and dataPlatformInstance.
    owner_types: bool = False
    domain_associations: bool = False
    is_latest: bool = False
    # Whether an older `domains` row gains its associations before it is patched. DataHub has a
    # migration for that, which is off by default.
    migrate_domains: bool = True
    unknown_fields: set[str] = field(default_factory=set)  # Dropped at any depth.

    def enable_all(self, enabled: bool = True) -> None:
        self.default_aspects = self.owner_types = enabled
        self.domain_associations = self.is_latest = enabled

    def apply(self, store: Store, aspect: str, value: Value, previous: Value) -> Value:
        """The value to store: the same object if nothing applies."""
        if self.unknown_fields:
            value = _without(value, self.unknown_fields)
        match aspect, value:
            case "ownership", {"owners": [_, *_] as owners} if self.owner_types:
                return value | {"ownerTypes": _owner_types(owners)}
            case "domains", _ if self.domain_associations:
                return synced_domains(value, previous)
            case "structuredProperties", {"properties": given}:
                kept = [p for p in given if store.row(p["propertyUrn"], "propertyDefinition")]
                return value if kept == given else value | {"properties": kept}
            case "status", {"lifecycleStage": _}:
                return _with_allowed_stage(store, value, previous)
        return value

    def defaults(self, urn: str) -> dict[str, Value]:
        """The aspects that a new entity gains."""
        if not self.default_aspects:
            return {}
        entity_type, key = model.entity_type(urns.type_of(urn)), urns.key_of(urn)
        aspects = {entity_type.key_aspect: key}
        if "browsePathsV2" in entity_type.aspects:
            folders = key.get("name", "").split(".")[:-1] or ["Default"]
            aspects["browsePathsV2"] = {"path": [{"id": folder} for folder in folders]}
        if entity_type.name in _WITH_PLATFORM:
            aspects["dataPlatformInstance"] = {"platform": _platform(key)}
        return aspects


def synced_domains(value: Value, previous: Value) -> Value:
    """`domains` and `domainAssociations` made to agree. The one that changed decides."""
    domains, associations = value.get("domains", []), value.get("domainAssociations")
    old = previous.get("domainAssociations", [])
    domains_changed = domains != previous.get("domains", [])
    if associations is None or (domains_changed and associations == old):
        associations = [item for item in old if item["domain"] in domains]
        kept = {item["domain"] for item in associations}
        associations += [{"domain": urn} for urn in dict.fromkeys(domains) if urn not in kept]
    elif domains_changed and domains and set(domains) != {a["domain"] for a in associations}:
        raise Rejected(422, "Cannot update both 'domains' and 'domainAssociations' in one write.")
    associations = sorted(associations, key=_is_propagated)
    domains = list(dict.fromkeys(item["domain"] for item in associations))
    return value | {"domains": domains, "domainAssociations": associations}


def _is_propagated(association: Value) -> bool:
    detail = association.get("attribution", {}).get("sourceDetail", {})
    return detail.get("propagated", "").lower() == "true"


def _platform(key: dict[str, str]) -> str:
    if "flow" in key:
        key = urns.key_of(key["flow"])
    tool = key.get("dashboardTool") or key.get("orchestrator", "")
    return key.get("platform") or f"urn:li:dataPlatform:{tool.lower()}"


def _owner_types(owners: list[Value]) -> dict[str, list[str]]:
    by_type: dict[str, dict[str, None]] = {}
    for owner in owners:
        built_in = f"urn:li:ownershipType:__system__{owner.get('type', 'NONE').lower()}"
        name = owner.get("typeUrn", built_in).replace(".", "%2E")
        by_type.setdefault(name, {})[owner["owner"]] = None
    return {name: list(found) for name, found in by_type.items()}


def _with_allowed_stage(store: Store, status: Value, previous: Value) -> Value:
    """A stage that may not follow the present one is undone, without a word."""
    stage, present = status["lifecycleStage"], previous.get("lifecycleStage", _NO_STAGE)
    policy = store.value(stage, "lifecycleStageTypeInfo").get("transitionPolicy", {})
    if stage == present or present in policy.get("allowedPreviousStages", [present]):
        return status
    if present == _NO_STAGE:
        return _without(status, {"lifecycleStage"})
    return status | {"lifecycleStage": present}


def _without(value: Any, names: set[str]) -> Any:
    if isinstance(value, dict):
        return {name: _without(item, names) for name, item in value.items() if name not in names}
    if isinstance(value, list):
        return [_without(item, names) for item in value]
    return value
