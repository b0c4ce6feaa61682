"""A run as the records that DataHub's Ingestion page shows for `datahub ingest`."""

import hashlib
import json
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any, NamedTuple

from metadata_assets.core.model import urn
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.core.model.results import WRITTEN, RunReport
from metadata_assets.recipe.loader import Pipeline
from metadata_assets.sources.official import OfficialConfig
from metadata_assets.sources.official.report import TABLES

_EXECUTOR = "__datahub_cli_"
# These keep an entry well under the size that a server takes.
_MESSAGES, _MESSAGE_LENGTH = 50, 1000


class Link(NamedTuple):
    """Where to find a run in its host: the address of its page, or else its id."""

    title: str
    target: str


def request(pipeline: Pipeline, run: RunReport, *, with_recipe: bool) -> list[Proposal]:
    """Describes the source, under the URN that the official client gives it, and this run of it."""
    key = _source_key(pipeline)
    digest = hashlib.md5(json.dumps(key, separators=(",", ":"), sort_keys=True).encode())
    source = urn.make("dataHubIngestionSource", f"cli-{digest.hexdigest()}")
    name = f"[CLI] {key['type']}"
    name += f" ({key['platform_instance']})" if "platform_instance" in key else ""
    name += f" [{key['pipeline_name']}]" if "pipeline_name" in key else ""
    recipe = json.dumps(run.recipe, default=str) if with_recipe else ""
    shown = {"recipe": recipe, "version": _us()}
    info = {
        "name": name,
        "type": key["type"],
        "platform": urn.make("dataPlatform", "unknown"),
        "config": shown | {"executorId": _EXECUTOR},
    }
    execution = {
        "task": "CLI Ingestion",
        "args": shown,
        "executorId": _EXECUTOR,
        "source": {"type": "CLI_INGESTION_SOURCE", "ingestionSource": source},
        "requestedAt": _millis(run.stop_time),
    }
    return [
        Proposal.of(source, "dataHubIngestionSourceInfo", info),
        Proposal.of(_execution(run), "dataHubExecutionRequestInput", execution),
    ]


def result(pipeline: Pipeline, run: RunReport, link: Link) -> Proposal:
    stopped = any(step.error and step.error.kind == "stopped" for step in run.steps.values())
    status = "SUCCESS" if run.outcome == "succeeded" else "CANCELLED" if stopped else "FAILURE"
    document = json.dumps(structured_report(pipeline, run, link), indent=2)
    value = {
        "status": status,
        "startTimeMs": _millis(run.stop_time),
        "durationMs": _millis(datetime.now(UTC)) - _millis(run.stop_time),
        "report": f"{link.title}: {link.target}\n\n{document}\n",
        "structuredReport": {
            "type": "CLI_INGEST",
            "serializedValue": document,
            "contentType": "application/json",
        },
    }
    return Proposal.of(_execution(run), "dataHubExecutionRequestResult", value)


def structured_report(pipeline: Pipeline, run: RunReport, link: Link) -> Json:
    """Gives the report in the official client's layout, which is the one that the page reads."""
    source: Json = {}
    warnings, failures = list[Json](), list[Json]()
    for name, step in run.steps.items():
        source |= {key: it for key, it in step.source.items() if _is_number(it) or key in TABLES}
        errors = [step.error.message] if step.error else []
        failures += [_entry(name, message) for message in (*errors, *step.failures)]
        warnings += [_entry(name, message) for message in step.warnings]
    source |= {"warnings": warnings[:_MESSAGES], "failures": failures[:_MESSAGES]}
    source["infos"] = [_entry(*link)]
    sink = {WRITTEN: run.written, "warnings": [], "failures": []}
    return {
        "cli": {"cli_version": _us()},
        "source": {"type": pipeline.recipe.source.type, "report": source},
        "sink": {"type": pipeline.recipe.sink.type, "report": sink},
        "steps": {
            name: {"outcome": step.outcome}
            | {key: it for key, it in step.figures.items() if _is_number(it)}
            for name, step in run.steps.items()
        },
    }


def _source_key(pipeline: Pipeline) -> Json:
    recipe, config = pipeline.recipe, pipeline.recipe.source.config
    key: Json = {"type": recipe.source.type}
    if recipe.pipeline_name:
        key["pipeline_name"] = recipe.pipeline_name
    if "platform_instance" in (pipeline.redacted["source"].get("config") or {}):
        settings = config.settings if isinstance(config, OfficialConfig) else dict(config)
        key["platform_instance"] = settings.get("platform_instance")
    return key


def _execution(run: RunReport) -> str:
    """A recipe's fixed `run_id` is not used, since a server would keep only its first success."""
    return urn.make("dataHubExecutionRequest", urn.escape(run.run_id))


def _entry(title: str, message: str) -> Json:
    first, *rest = message[:_MESSAGE_LENGTH].split("\n")
    return {"title": title, "message": first, "context": [line.strip() for line in rest]}


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def _millis(moment: datetime) -> int:
    return int(moment.timestamp() * 1000)


def _us() -> str:
    return f"metadata-assets {version('metadata-assets')}"
