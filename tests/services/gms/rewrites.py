"""The ways in which a real server stores something other than what it was sent."""

from dataclasses import dataclass, field
from typing import Any

from tests.services.gms import entities

_BROWSABLE = {"dataset", "chart", "dashboard", "dataFlow", "dataJob", "container", "mlModel"}
_TOOL_FIELDS = ("platform", "dashboardTool", "orchestrator")


@dataclass
class Rewrites:
    """All off by default, so that a test can compare the store with what it sent."""

    default_aspects: bool = False  # The key, browsePathsV2 and dataPlatformInstance.
    owner_types: bool = False
    domain_associations: bool = False
    is_latest: bool = False
    unknown_fields: set[str] = field(default_factory=set)  # Dropped at any depth.

    def enable_all(self) -> None:
        self.default_aspects = self.owner_types = self.domain_associations = self.is_latest = True

    def apply(self, urn: str, aspect: str, value: dict[str, Any]) -> dict[str, Any]:
        """The value to store: the same object if nothing applies."""
        if self.unknown_fields:
            value = _without(value, self.unknown_fields)
        if self.default_aspects and aspect == entities.key_aspect(entities.type_of(urn)):
            return entities.key_of(urn)
        if self.owner_types and aspect == "ownership":
            return {**value, "ownerTypes": _owner_types(value.get("owners", []))}
        if self.domain_associations and aspect == "domains":
            domains = sorted(set(value.get("domains", [])))
            given = {item["domain"]: item for item in value.get("domainAssociations", [])}
            associations = [given.get(domain, {"domain": domain}) for domain in domains]
            return {**value, "domains": domains, "domainAssociations": associations}
        return value

    def defaults(self, urn: str) -> dict[str, dict[str, Any]]:
        """The aspects that a new entity gains."""
        if not self.default_aspects:
            return {}
        entity_type, key = entities.type_of(urn), entities.key_of(urn)
        aspects = {entities.key_aspect(entity_type): key}
        if entity_type in _BROWSABLE:
            folders = key.get("name", "").split(".")[:-1] or ["Default"]
            aspects["browsePathsV2"] = {"path": [{"id": folder} for folder in folders]}
            if tool := next((key[name] for name in _TOOL_FIELDS if name in key), None):
                platform = tool if tool.startswith("urn:") else f"urn:li:dataPlatform:{tool}"
                aspects["dataPlatformInstance"] = {"platform": platform}
        return aspects


def _owner_types(owners: list[dict[str, Any]]) -> dict[str, list[str]]:
    by_type: dict[str, list[str]] = {}
    for owner in owners:
        built_in = f"urn:li:ownershipType:__system__{owner.get('type', 'NONE').lower()}"
        by_type.setdefault(owner.get("typeUrn", built_in), []).append(owner["owner"])
    return by_type


def _without(value: Any, names: set[str]) -> Any:
    if isinstance(value, dict):
        return {name: _without(item, names) for name, item in value.items() if name not in names}
    if isinstance(value, list):
        return [_without(item, names) for item in value]
    return value
