"""How things are added to each aspect: to its value, and as a patch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from metadata_assets.model.aspects import Json, audit_stamp
from metadata_assets.model.patch import ATTRIBUTION_SOURCE, pointer
from metadata_assets.model.values import pluck


@dataclass(frozen=True)
class Shape:
    """An aspect whose field `name` is a list of things, each there once."""

    aspect: str
    name: str
    keys: Sequence[str] = ()
    """The fields that tell things apart. Those that may be absent come first, since servers
    before 1.7 fail on a path that ends in an empty key."""
    required: Json = field(default_factory=dict)
    """The aspect's other required fields."""

    @property
    def fields(self) -> tuple[str, ...]:
        """Those that hold the things."""
        return (self.name,)

    def emptied(self, value: Json) -> Json:
        return {**self.required, **value, self.name: []}

    def added(self, value: Json, things: Any) -> Json:
        held = list(value.get(self.name, []))
        for thing in things:
            if not any(self._key(thing) == self._key(other) for other in held):
                held.append(thing)
        return {**value, self.name: held}

    def patch(self, value: Json) -> Any:
        """A patch that adds all that `value` holds, or None if that is nothing."""
        things = value[self.name]
        if not self.keys:
            return [_add([self.name, "-"], thing) for thing in things] or None
        steps = [_add([self.name, *self._key(thing)], thing) for thing in things]
        return {"arrayPrimaryKeys": {self.name: self.keys}, "patch": steps} if steps else None

    def _key(self, thing: Any) -> list[str]:
        if not self.keys:
            return [thing]
        source = thing.get("attribution", {}).get("source", "")
        return [source if key == ATTRIBUTION_SOURCE else thing.get(key, "") for key in self.keys]


class _Domains(Shape):
    """Newer servers keep the same list a second time, as `domainAssociations`."""

    @property
    def fields(self) -> tuple[str, ...]:
        return self.name, _ASSOCIATIONS.name

    def emptied(self, value: Json) -> Json:
        return super().emptied({k: v for k, v in value.items() if k != _ASSOCIATIONS.name})

    def added(self, value: Json, things: Any) -> Json:
        if _ASSOCIATIONS.name in value:
            new = [{"domain": name} for name in things if name not in value[self.name]]
            value = _ASSOCIATIONS.added(value, new)
        return super().added(value, things)

    def patch(self, value: Json) -> Any:
        """Patches `domains` unless an association says more, since older rows have only that."""
        if any(item.keys() - {"domain"} for item in value.get(_ASSOCIATIONS.name) or ()):
            return _ASSOCIATIONS.patch(value)
        associated = pluck(value, f"{_ASSOCIATIONS.name}.domain")
        names = dict.fromkeys([*value[self.name], *associated])
        return [_add([self.name, name], name) for name in names] or None


class _Properties(Shape):
    """The field is a map, and the aspect's other fields have to arrive too."""

    def emptied(self, value: Json) -> Json:
        return {**value, self.name: {}}

    def added(self, value: Json, things: Any) -> Json:
        return {**value, self.name: {**value.get(self.name, {}), **things}}

    def patch(self, value: Json) -> Any:
        steps = [_add([self.name, name], text) for name, text in value[self.name].items()]
        steps += [_add(["tags", tag], tag) for tag in value.get("tags", ())]
        steps += [_add([name], value[name]) for name in value if name not in (self.name, "tags")]
        return steps or None


def _add(path: list[str], value: Any) -> Json:
    return {"op": "add", "path": pointer(path), "value": value}


_ASSOCIATIONS = Shape("domains", "domainAssociations", (ATTRIBUTION_SOURCE, "domain"))

BROWSE_PATHS = Shape("browsePaths", "paths")
DOMAINS = _Domains("domains", "domains")
OWNERS = Shape(
    "ownership",
    "owners",
    (ATTRIBUTION_SOURCE, "typeUrn", "type", "owner"),
    {"lastModified": audit_stamp()},
)
PROPERTIES = _Properties("datasetProperties", "customProperties")
TAGS = Shape("globalTags", "tags", (ATTRIBUTION_SOURCE, "tag"))
TERMS = Shape("glossaryTerms", "terms", (ATTRIBUTION_SOURCE, "urn"), {"auditStamp": audit_stamp()})
