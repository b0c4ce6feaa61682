"""Tests a recipe's official source and transformers, and reads no record."""

from collections.abc import Iterator
from typing import Any

from datahub.ingestion.api.source import TestableSource
from datahub.ingestion.source.source_registry import source_registry

from . import chain, errors
from .parent import Parent

Finding = tuple[str, str, str]


def run(parent: Parent, request: dict[str, Any]) -> None:
    recipe = request["recipe"]
    if source := recipe.get("source"):
        for finding in _source(source["type"], source["config"]):
            parent.send("finding", finding)
    if names := ", ".join(choice["type"] for choice in recipe["transformers"]):
        chain.create(recipe, dry_run=True)
        parent.send("finding", ("transformers", "ok", f"{names}: the config is valid"))
    parent.send("done")


def _source(name: str, config: dict[str, Any]) -> Iterator[Finding]:
    source = source_registry.get(name)
    if hasattr(source, "get_config_class"):
        source.get_config_class().model_validate(dict(config))
        yield name, "ok", "its config is valid"
    if not issubclass(source, TestableSource):
        yield name, "warning", "this connector has no connection test"
        return
    try:
        report = source.test_connection(config)
    except NotImplementedError:
        yield name, "warning", "this connector has no connection test"
        return
    except Exception as error:
        yield name, "failed", errors.describe(error)
        return
    if report.internal_failure:
        yield name, "failed", report.internal_failure_reason or "its connection test failed"
    if report.basic_connectivity:
        yield _finding(f"{name} connection", report.basic_connectivity, "failed")
    for capability, result in (report.capability_report or {}).items():
        # A recipe need not use all that a source can do.
        yield _finding(f"{name} {getattr(capability, 'value', capability)}", result, "warning")


def _finding(subject: str, result: Any, otherwise: str) -> Finding:
    if result.capable:
        return subject, "ok", "works"
    words = filter(None, [result.failure_reason, result.mitigation_message])
    return subject, otherwise, "\n".join(words) or "does not work"
