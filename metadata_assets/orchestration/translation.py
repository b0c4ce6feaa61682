"""Applies a user's changes, such as a key prefix or an owner, to a pipeline's asset specs."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import dagster as dg

from metadata_assets.core.errors import UsageError

Translation = Callable[[dg.AssetSpec], dg.AssetSpec]
_MERGED = ("metadata", "tags")


def as_function(translation: Translation | Mapping[str, Any] | None) -> Translation:
    """A mapping holds what a component's `translation` block does, without templates."""
    if callable(translation):
        return translation

    def apply(spec: dg.AssetSpec) -> dg.AssetSpec:
        changes = dict(translation or {})
        key, prefix = as_key(changes.pop("key", spec.key)), changes.pop("key_prefix", [])
        merged = {name: changes.pop(name) for name in _MERGED if name in changes}
        if "deps" in changes:
            changes["deps"] = [as_key(dep) for dep in changes["deps"]]
        changed = spec.replace_attributes(key=key.with_prefix(prefix), **changes)
        return changed.merge_attributes(**merged)

    return apply if translation else lambda spec: spec


def as_key(asset: Any) -> dg.AssetKey:
    """From an asset, a spec, a key, a list of parts or text such as `warehouse/orders`."""
    if isinstance(asset, str):
        return dg.AssetKey(asset.split("/"))
    return dg.AssetDep(asset).asset_key


def translate(
    specs: Iterable[dg.AssetSpec], translation: Translation
) -> dict[dg.AssetKey, dg.AssetSpec]:
    """Gives the translated specs, by their original keys.

    Dependencies follow the new keys. A translation can add some but remove none, since they
    hold the order of a pipeline's steps.
    """
    originals = {spec.key: spec for spec in specs}
    changed = {key: translation(spec) for key, spec in originals.items()}
    for key, count in Counter(spec.key for spec in changed.values()).items():
        if count > 1:
            raise UsageError(
                f"The translation gives {count} assets the key {key.to_user_string()}. "
                "Use `key_prefix`, or make `key` from `spec.key`."
            )

    def renamed(dep: dg.AssetDep) -> dg.AssetDep:
        if dep.asset_key not in changed:
            return dep
        return dg.AssetDep(changed[dep.asset_key].key, partition_mapping=dep.partition_mapping)

    def with_deps(original: dg.AssetSpec, spec: dg.AssetSpec) -> dg.AssetSpec:
        deps = {dep.asset_key: dep for dep in map(renamed, (*original.deps, *spec.deps))}
        return spec.replace_attributes(deps=list(deps.values()))

    return {key: with_deps(originals[key], spec) for key, spec in changed.items()}


def external(spec: dg.AssetSpec) -> dg.AssetSpec:
    """Leaves out the attributes that only an asset that Dagster runs can have."""
    return spec.replace_attributes(automation_condition=None)
