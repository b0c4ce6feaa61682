"""Turns the ingestion sources of DataHub's UI into recipe files and a project's entries."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from metadata_assets.clients.gms.config import ServerConfig
from metadata_assets.clients.readers import open_api
from metadata_assets.connectors import names
from metadata_assets.core import redaction
from metadata_assets.core.model.aspects import Json

_TYPE, _ASPECT = "dataHubIngestionSource", "dataHubIngestionSourceInfo"
_ONLY_A_VARIABLE = re.compile(r"\$\{[^}]*\}")
_PASSWORD_IS_A_VARIABLE = re.compile(r":\$\{[^}]*\}@")


@dataclass
class UiRecipe:
    """One ingestion source, with its passwords taken out."""

    title: str
    stem: str
    """Its file's name, without the ending."""
    recipe: Json = field(default_factory=dict)
    entry: Json = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict, repr=False)
    notes: list[str] = field(default_factory=list)
    """What could not be brought over."""


def read(server: ServerConfig) -> list[UiRecipe]:
    """Leaves out DataHub's own jobs, and the entries that only show runs of a command line."""
    with open_api(server) as api:
        urns = sorted(api.urns(_TYPE))
        stored = {it.urn: it.json() for it in api.current((urn, _ASPECT) for urn in urns)}
    found = list[UiRecipe]()
    for urn in (it for it in urns if it in stored and _is_a_users(stored[it])):
        title = str(stored[urn].get("name") or urn)
        stem = re.sub(r"[^a-z0-9]+", "_", title.lower()).strip("_")[:60] or "recipe"
        found.append(_converted(urn, stored[urn], UiRecipe(title, stem)))
    return found


def _is_a_users(info: Json) -> bool:
    is_system = (info.get("source") or {}).get("type") == "SYSTEM"
    return not is_system and (info.get("config") or {}).get("executorId") != "__datahub_cli_"


def _converted(urn: str, info: Json, result: UiRecipe) -> UiRecipe:
    config, schedule = info.get("config") or {}, info.get("schedule") or {}
    if not isinstance(recipe := _parsed(config.get("recipe")), dict) or "source" not in recipe:
        result.notes.append("Its recipe cannot be read, so it is left out.")
        return result
    # The server runs it under this name, so the state of its stale removal goes by it.
    recipe["pipeline_name"] = recipe.get("pipeline_name") or urn
    result.recipe = _without_secrets(recipe, redaction.redact_settings(recipe), [], result)
    if schedule.get("interval"):
        result.entry["schedule"] = schedule["interval"]
        result.entry["timezone"] = schedule.get("timezone") or "UTC"
    extra = config.get("extraArgs") or {}
    version = str(config.get("version") or "").removeprefix("v")
    requirements = list(_extra(extra, "extra_pip_requirements", list, result))
    if plugins := list(_extra(extra, "extra_pip_plugins", list, result)):
        requirements.append(f"{names.PACKAGE}[{','.join(map(str, plugins))}]")
    given = {"version": version, "requirements": requirements}
    if connector := {key: value for key, value in given.items() if value}:
        masked = redaction.redact_settings(connector)
        result.entry["connector"] = _without_secrets(connector, masked, [], result)
    if variables := list(_extra(extra, "extra_env_vars", dict, result)):
        result.notes.append(f"DataHub gave it these variables: {', '.join(variables)}.")
    return result


def _parsed(text: Any) -> Any:
    """The UI saves JSON, and other clients save YAML."""
    try:
        return json.loads(text)
    except (ValueError, TypeError):
        try:
            return yaml.safe_load(str(text))
        except yaml.YAMLError:
            return None


def _extra(arguments: Json, name: str, kind: type, result: UiRecipe) -> Iterator[Any]:
    value = _parsed(arguments[name]) if arguments.get(name) else kind()
    if isinstance(value, kind):
        yield from value  # type: ignore[misc]
    else:
        result.notes.append(f"Its {name} cannot be read.")


def _all_text_masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _all_text_masked(it) for key, it in value.items()}
    if isinstance(value, list):
        return [_all_text_masked(it) for it in value]
    return redaction.MASK if isinstance(value, str) else value


def _without_secrets(value: Any, masked: Any, keys: list[str], result: UiRecipe) -> Any:
    """Puts a variable in the place of each value that would be masked."""
    if isinstance(value, dict | list) and masked == redaction.MASK:
        # A variable holds only text, so a block that is masked whole keeps its form.
        masked = _all_text_masked(redaction.redact_settings(value))
    if isinstance(value, dict) and isinstance(masked, dict):
        return {k: _without_secrets(value[k], masked.get(k), [*keys, k], result) for k in value}
    if isinstance(value, list) and isinstance(masked, list):
        return [_without_secrets(*it, keys, result) for it in zip(value, masked, strict=True)]
    text = str(value)
    rest = _PASSWORD_IS_A_VARIABLE.sub("@", text)
    is_variable = _ONLY_A_VARIABLE.fullmatch(text) or (
        rest != text and redaction.redact_settings(rest) == rest
    )
    if value == masked or is_variable or not text or isinstance(value, bool | None):
        return value
    name = re.sub(r"\W+", "_", f"{result.stem}_{keys[-1]}", flags=re.ASCII).upper()
    name = f"_{name}" if name[0].isdigit() else name
    while name in result.variables:
        name += "2"
    result.variables[name] = text
    return f"${{{name}}}"
