"""The aspects' fields that transformers add to, and how: to a whole value, or as a patch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from metadata_assets.core.model.aspects import Json, audit_stamp
from metadata_assets.core.model.patch import ATTRIBUTION_SOURCE, key_text, pointer
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.core.model.values import pluck


@dataclass(frozen=True)
class ListField:
    """The field `name` of an aspect: a list without duplicates, such as its owners."""

    aspect: str
    name: str
    keys: Sequence[str] = ()
    """The fields that identify an item. Those that may be absent come first, since servers
    before 1.7 fail on a path that ends in an empty key."""
    required: Json = field(default_factory=dict)
    """The aspect's other required fields."""

    @property
    def fields(self) -> tuple[str, ...]:
        """The aspect's fields that hold the items."""
        return (self.name,)

    def emptied(self, value: Json) -> Json:
        return {**self.required, **value, self.name: []}

    def added(self, value: Json, items: Any) -> Json:
        present = list(value.get(self.name, []))
        for item in items:
            if not any(self.identity(item) == self.identity(other) for other in present):
                present.append(item)
        return {**value, self.name: present}

    def patch(self, value: Json) -> Any:
        """Returns a patch that adds all that `value` holds, or None if that is nothing.

        It names the array's keys even if there are none. Without that, a server patches only the
        aspects for which it has a template.
        """
        items = value[self.name]
        steps = [_add([self.name, *self._key(item)], item) for item in items]
        return {"arrayPrimaryKeys": {self.name: self.keys}, "patch": steps} if steps else None

    def identity(self, item: Any) -> list[str]:
        """Returns a key that is equal for two items that mean the same."""
        return self._key(item)

    def _key(self, item: Any) -> list[str]:
        return [key_text(item, key) for key in self.keys] or [item]


class _OwnersField(ListField):
    """A built-in role has two spellings: a legacy `type`, and the `typeUrn` that the UI writes."""

    def identity(self, item: Any) -> list[str]:
        source, type_urn, legacy_type, owner = self._key(item)
        return [source, type_urn or f"urn:li:ownershipType:__system__{legacy_type.lower()}", owner]


class _DomainsField(ListField):
    """Newer servers keep the same list a second time, as `domainAssociations`."""

    @property
    def fields(self) -> tuple[str, ...]:
        return self.name, _ASSOCIATIONS.name

    def emptied(self, value: Json) -> Json:
        return super().emptied({k: v for k, v in value.items() if k != _ASSOCIATIONS.name})

    def added(self, value: Json, items: Any) -> Json:
        if _ASSOCIATIONS.name in value:
            new = [{"domain": name} for name in items if name not in value[self.name]]
            value = _ASSOCIATIONS.added(value, new)
        return super().added(value, items)

    def patch(self, value: Json) -> Any:
        """Older rows have only `domains`, so that is patched, unless an association has details."""
        if any(item.keys() - {"domain"} for item in value.get(_ASSOCIATIONS.name) or ()):
            return _ASSOCIATIONS.patch(value)
        associated = pluck(value, f"{_ASSOCIATIONS.name}.domain")
        names = dict.fromkeys([*value[self.name], *associated])
        return [_add([self.name, name], name) for name in names] or None


class _PropertiesField(ListField):
    """Custom properties are a map. Their patch also carries the aspect's other fields."""

    def emptied(self, value: Json) -> Json:
        return {**value, self.name: {}}

    def added(self, value: Json, items: Any) -> Json:
        return {**value, self.name: {**value.get(self.name, {}), **items}}

    def patch(self, value: Json) -> Any:
        steps = [_add([self.name, name], text) for name, text in value[self.name].items()]
        steps += [_add(["tags", tag], tag) for tag in value.get("tags", ())]
        steps += [_add([name], value[name]) for name in value if name not in (self.name, "tags")]
        return steps or None


def _add(path: list[str], value: Any) -> Json:
    return {"op": "add", "path": pointer(path), "value": value}


_ASSOCIATIONS = ListField("domains", "domainAssociations", (ATTRIBUTION_SOURCE, "domain"))

BROWSE_PATHS = ListField("browsePaths", "paths")
DOMAINS = _DomainsField("domains", "domains")
OWNERS = _OwnersField(
    "ownership",
    "owners",
    (ATTRIBUTION_SOURCE, "typeUrn", "type", "owner"),
    {"lastModified": audit_stamp()},
)
PROPERTIES = _PropertiesField("datasetProperties", "customProperties")
TAGS = ListField("globalTags", "tags", (ATTRIBUTION_SOURCE, "tag"))
TERMS = ListField(
    "glossaryTerms", "terms", (ATTRIBUTION_SOURCE, "urn"), {"auditStamp": audit_stamp()}
)

_PATCHED = {
    field.aspect: field
    for field in (
        *(DOMAINS, OWNERS, TAGS, TERMS),
        ListField("institutionalMemory", "elements", ("url",)),
        ListField("structuredProperties", "properties", (ATTRIBUTION_SOURCE, "propertyUrn")),
    )
}


def difference_as_patch(
    record: Proposal, before: dict[str, bool]
) -> tuple[list[Proposal], dict[str, bool]]:
    """Makes a patch that adds the record's items, and removes those that we added `before`.

    It is for a target that cannot be read. The items are known by their paths.
    """
    if record.change_type == "PATCH" or not (field := _PATCHED.get(record.aspect)):
        return [record], before
    try:
        patch = field.patch(field.emptied({}) | record.json())
    except (AttributeError, LookupError, TypeError):
        raise ValueError(f"It does not have the shape of {record.aspect}.") from None
    patch = patch or ([] if field is DOMAINS else {"arrayPrimaryKeys": {field.name: field.keys}})
    steps = patch if isinstance(patch, list) else patch.setdefault("patch", [])
    now = {step["path"]: True for step in steps}
    steps[:0] = [{"op": "remove", "path": it} for it in before if it[0] == "/" and it not in now]
    return [replace(record.with_value(patch), change_type="PATCH")] if steps else [], now
