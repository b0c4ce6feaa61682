"""`rewrite_urns`: moves entities to another environment or platform instance."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import product
from typing import NamedTuple, Self

from msgspec.structs import replace
from pydantic import Field, model_validator

from metadata_assets.core.config.base import Environment
from metadata_assets.core.model import aspects, urn
from metadata_assets.core.model.patch import operations, path_steps, pointer
from metadata_assets.core.model.proposal import Batch, Proposal
from metadata_assets.sources.base import SourceContext
from metadata_assets.transformers.base import TransformerConfig, changed


class _KeyLayout(NamedTuple):
    """The parts of an entity type's key. If there is a third, it is the environment."""

    fields: tuple[str, ...]
    """The key aspect's fields, in the order of the URN's parts."""
    platform: int = 0
    """Which part is the platform."""
    name: int = 1
    """Which part is the name. It starts with the platform instance, if there is one."""


_LIKE_DATASET = _KeyLayout(("platform", "name", "origin"))
_KEYS = {
    **dict.fromkeys(("dataset", "mlModel", "mlModelDeployment", "mlModelGroup"), _LIKE_DATASET),
    "chart": _KeyLayout(("dashboardTool", "chartId")),
    "dashboard": _KeyLayout(("dashboardTool", "dashboardId")),
    "dataFlow": _KeyLayout(("orchestrator", "flowId", "cluster")),
    "dataPlatformInstance": _KeyLayout(("platform", "instance")),
    "dataProcess": _KeyLayout(("name", "orchestrator", "origin"), platform=1, name=0),
}
_WITH_ENV = frozenset({"containerProperties", "dataFlowInfo", "dataJobInfo"})
_FREE_TEXT = (
    *("description", "definition", "documentation", "text", "title", "name", "displayName"),
    *("message", "viewLogic", "formattedViewLogic", "rawSchema", "transformOperation"),
    "context",
)
_URN_STRING = rb'"urn:li:[^"\\]*(?:\\.[^"\\]*)*"'
# Group 1 is a string that starts as a URN, unless it is the value of a free-text field. An
# unescaped quote with a letter after it always opens a string.
_URN_IN_JSON = re.compile(
    rb'"(?<!\\")(?:(?:%s)"\s*:\s*%s|(%s))'
    % ("|".join(_FREE_TEXT).encode(), _URN_STRING, _URN_STRING[1:])
)
_REMEMBERED_URNS = 20_000


class RewriteUrns(TransformerConfig):
    """Maps environments and platform instances wherever a URN occurs."""

    env: dict[Environment, Environment] = Field(default_factory=dict)
    """Each environment and its new one, such as `{PROD: STG}`."""
    platform_instance: dict[str, str] = Field(default_factory=dict)
    """Each instance and its new name."""
    platforms: tuple[str, ...] = ()
    """Rewrite only these platforms, such as `[mysql]`. By default it is all."""

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        if not self.env and not self.platform_instance:
            raise ValueError("give `env` or `platform_instance`, such as `env: {PROD: STG}`")
        if not all(map(all, self.platform_instance.items())):
            raise ValueError("`platform_instance` renames instances, so no name can be empty")
        return self

    def apply(self, batches: Iterator[Batch], context: SourceContext) -> Iterator[Batch]:
        rewrite = _Rewriter(self).record
        return (changed(batch, rewrite) for batch in batches)

    def source_urns(self) -> Callable[[str], list[str]]:
        return lru_cache(_REMEMBERED_URNS)(_Rewriter(self).source_urns)


class _Rewriter:
    """Rewrites the URNs of records by one `rewrite_urns` configuration."""

    def __init__(self, config: RewriteUrns) -> None:
        self._envs = config.env
        self._platforms = {urn.platform(name) for name in config.platforms}
        self._instances = config.platform_instance
        # Longest first, since the instance `a.b` also starts with the prefix of the instance `a`.
        pairs = sorted(self._instances.items(), key=lambda pair: -len(pair[0]))
        self._prefixes = [(f"{urn.escape(old)}.", f"{urn.escape(new)}.") for old, new in pairs]
        # `convert_urns_to_lowercase` lowers the instance in a dataset's name, and nowhere else.
        self._lower_prefixes = [(old.lower(), new.lower()) for old, new in self._prefixes]
        # JSON with none of these needs no rewriting. They are the leading letters and digits of
        # each old name, which no escaping changes.
        olds = [*config.env, *config.platform_instance]
        self._search_terms = [re.findall(b"[a-z0-9]*", old.encode().lower())[0] for old in olds]
        self._urn = lru_cache(_REMEMBERED_URNS)(self._rewritten_urn)
        self._string = lru_cache(_REMEMBERED_URNS)(self._rewritten_string)

    def record(self, record: Proposal) -> list[Proposal]:
        name, value = self._urn(record.urn), record.value
        if record.change_type == "PATCH":
            value = self._patch(record)
        elif value:
            value = self._in_json(value)
            if record.aspect in _WITH_ENV or record.aspect.endswith("Key"):
                value = self._fields_outside_urns(record, value)
        same = name == record.urn and value == record.value
        return [record if same else replace(record, urn=name, value=value)]

    def source_urns(self, name: str) -> list[str]:
        """Tries every earlier form of each part, and keeps the URNs that are rewritten to this."""
        try:
            parts = urn.parts(name)
        except ValueError:
            return [name]
        kind, forms = urn.entity_type(name), map(self._earlier_forms, parts)
        guesses = dict.fromkeys([name, *(urn.make(kind, *each) for each in product(*forms))])
        return [guess for guess in guesses if self._urn(guess) == name]

    def _earlier_forms(self, part: str) -> list[str]:
        if part.startswith(urn.PREFIX):
            return self.source_urns(part)
        forms = [part]
        for old, new in self._envs.items():
            if part.upper() == new:
                forms += [old, old.lower(), old.capitalize()]
        for old, new in self._prefixes + self._lower_prefixes:
            if f"{part}.".startswith(new):
                forms.append(old[:-1] + part[len(new) - 1 :])
        return forms

    def _rewritten_string(self, quoted: bytes) -> bytes:
        name = aspects.loads(quoted)
        return quoted if self._urn(name) == name else aspects.dumps(self._urn(name))

    def _rewritten_urn(self, name: str) -> str:
        if "(" not in name:
            return name
        try:
            parts = urn.parts(name)
        except ValueError:  # Text that only starts like a URN.
            return name
        kind = urn.entity_type(name)
        new = [self._urn(p) if p.startswith(urn.PREFIX) else p for p in self._key(kind, parts)]
        return name if new == parts else urn.make(kind, *new)

    def _key(self, kind: str, parts: list[str]) -> list[str]:
        key = _KEYS.get(kind)
        if (
            not key
            or len(parts) != len(key.fields)
            or not self._rewrites_platform(parts[key.platform])
        ):
            return parts
        new = [*parts[:2], *map(self._env, parts[2:])]
        new[key.name] = self._name(kind, parts[key.name])
        return new

    def _name(self, kind: str, name: str) -> str:
        if kind == "dataPlatformInstance":
            return next((new[:-1] for old, new in self._prefixes if old[:-1] == name), name)
        lowered = kind == "dataset" and name == name.lower()
        for old, new in self._prefixes + (self._lower_prefixes if lowered else []):
            if name.startswith(old):
                return new + name.removeprefix(old)
        return name

    def _rewrites_platform(self, platform: str) -> bool:
        return not self._platforms or urn.platform(platform) in self._platforms

    def _env(self, env: str) -> str:
        """A flow's cluster is often the environment in lower case."""
        new = self._envs.get(env.upper(), env)
        return new.lower() if env.islower() else new

    def _fields_outside_urns(self, record: Proposal, raw: bytes) -> bytes:
        """Key aspects and a few others repeat parts of the URN outside any URN."""
        before, kind = aspects.loads(raw), record.entity_type
        after = dict(before)
        if record.is_key_aspect and kind in _KEYS and before.keys() >= set(_KEYS[kind].fields):
            fields = _KEYS[kind].fields
            after |= zip(fields, self._key(kind, [before[name] for name in fields]), strict=True)
        elif record.aspect in _WITH_ENV:
            custom = before.get("customProperties") or {}
            named = re.search(r"dataFlow:\(([^,]*)", record.urn)
            if self._rewrites_platform(named[1] if named else custom.get("platform", "")):
                if "env" in before:
                    after["env"] = self._env(before["env"])
                if kind == "container" and custom:
                    after["customProperties"] = self._container_key(custom)
        return raw if after == before else aspects.dumps(after)

    def _container_key(self, properties: dict[str, str]) -> dict[str, str]:
        """A container's custom properties are the fields that its id is a hash of."""
        new = dict(properties)
        if "env" in new:
            new["env"] = self._env(new["env"])
        if new.get("instance") in self._instances:
            new["instance"] = self._instances[new["instance"]]
        return new

    def _patch(self, record: Proposal) -> bytes:
        patch = record.json()
        for operation in operations(patch):
            path = path_steps(operation["path"])
            if (new := list(map(self._urn, path))) != path:
                operation["path"] = pointer(new)
            if "value" in operation and not (path and path[-1] in _FREE_TEXT):
                operation["value"] = aspects.loads(self._in_json(aspects.dumps(operation["value"])))
        return record.value if patch == record.json() else aspects.dumps(patch)

    def _in_json(self, raw: bytes) -> bytes:
        """Rewrites the strings that consist of one URN, and leaves every other byte as it is."""
        # Only a URN with several parts can change.
        if b":(" not in raw or not any(map(raw.lower().__contains__, self._search_terms)):
            return raw
        return _URN_IN_JSON.sub(lambda found: self._string(found[0]) if found[1] else found[0], raw)
