"""Runs the official pipeline, with the parent as its sink and the keeper of its state."""

import logging
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from datahub.configuration.common import ConfigModel
from datahub.ingestion.api import source as source_api
from datahub.ingestion.api.common import EndOfStream
from datahub.ingestion.api.ingestion_job_checkpointing_provider_base import (
    IngestionCheckpointingProviderBase,
)
from datahub.ingestion.api.sink import Sink, SinkReport
from datahub.ingestion.run.pipeline import Pipeline
from datahub.ingestion.sink.sink_registry import sink_registry
from datahub.ingestion.source.state.entity_removal_state import GenericCheckpointState
from datahub.ingestion.source.state_provider.state_provider_registry import (
    ingestion_checkpoint_provider_registry as providers,
)
from datahub.metadata.schema_classes import DatahubIngestionCheckpointClass
from datahub.utilities.global_warning_util import get_global_warnings

from . import errors, guard, records
from .parent import Parent

_SINK = "metadata-assets"


@dataclass
class _Comparison:
    """What a connector's stale removal found when it compared its run with the one before."""

    listed_before: int = 0
    gone: set[str] = field(default_factory=set)


def run(parent: Parent, request: dict[str, Any]) -> None:
    comparison = _Comparison()
    if request["is_guarded"]:
        _switch_off_fail_safe(comparison)

    class ToParent(Sink[ConfigModel, SinkReport]):
        def write_record_async(self, record_envelope: Any, write_callback: Any) -> None:
            for fields in records.encode(record_envelope.record):
                is_stale = fields[1] == "status" and fields[0] in comparison.gone
                parent.send("stale" if is_stale else "record", [fields, None])
            self.report.report_record_written(record_envelope)

    class Connector(Pipeline):
        asked_to_commit = False

        def _warn_old_cli_version(self) -> None:
            """Skips the version check, which calls outside hosts and has no switch."""

        def transform(self, envelopes: Iterable[Any]) -> Iterator[Any]:
            """Reports a record that fails in a transformer. The official pipeline would drop it."""
            for envelope in envelopes:
                try:
                    results = list(super().transform([envelope]))
                except Exception as error:
                    if isinstance(envelope.record, EndOfStream):
                        raise
                    reason = f"A transformer failed on it: {errors.describe(error)}"
                    for fields in records.encode(envelope.record):
                        parent.send("record", [fields, reason])
                else:
                    yield from results

        def process_commits(self) -> None:
            self.asked_to_commit = True
            parent.send("ready", self.source.get_report().as_obj().get("failures", []))
            kind, _ = parent.receive()
            if kind == "commit" and not request["dry_run"]:
                for state_provider in state_providers:
                    del state_provider.commit
                try:
                    with guard.lifted():
                        super().process_commits()
                except Exception as error:
                    parent.fail("transient", f"cannot save its state: {errors.describe(error)}")

    _leave_warnings_to_the_report()
    sink_registry.register(_SINK, ToParent)
    _stand_in_for_server(parent, request["state"])
    pipeline = Connector.create(
        request["recipe"] | {"sink": {"type": _SINK}},
        dry_run=request["dry_run"],
        preview_mode=bool(request["preview"]),
        preview_workunits=request["preview"] or 0,
        report_to=None,
        no_progress=True,
    )
    pipeline.dry_run = False  # The source's context stays dry, but the parent counts the records.
    # A source may commit as it reads, as `datahub` does, before the parent has stored anything.
    state_providers = [state_provider for _, state_provider in pipeline.ctx.get_committables()]
    for state_provider in state_providers:
        state_provider.commit = lambda: None
    deprecations = list(get_global_warnings())
    pipeline.run()
    report = pipeline.source.get_report().as_obj()
    if request["is_guarded"]:
        report["num_entities_listed_before"] = comparison.listed_before
    elif stale := getattr(pipeline.source.get_report(), "soft_deleted_stale_entities", None):
        report["num_stale_entities_removed"] = len(stale)  # The list itself is only a sample.
    report["warnings"] = [*report.get("warnings", ()), *deprecations]
    report["failures"] = [*report.get("failures", ()), *pipeline.sink.get_report().failures]
    parent.send("done", {"finished": pipeline.asked_to_commit, "report": report})


def _leave_warnings_to_the_report() -> None:
    """The official client also logs what it reports, and the parent shows the report."""

    def lower(record: logging.LogRecord) -> bool:
        if record.pathname != source_api.__file__:  # A report's entry is logged as its caller's.
            record.levelno = logging.DEBUG
        return True

    logging.getLogger(source_api.__name__).addFilter(lower)
    show = warnings.showwarning

    def show_unless_reported(message: Any, *details: Any, **more: Any) -> None:
        if str(message) not in get_global_warnings():
            show(message, *details, **more)

    warnings.showwarning = show_unless_reported


def _switch_off_fail_safe(comparison: _Comparison) -> None:
    """Leaves the limit to the parent, since nobody can approve what the official one refuses."""

    def nothing_changed(now: Any, old_checkpoint_state: Any) -> float:
        comparison.listed_before += len(old_checkpoint_state.urns)
        comparison.gone.update(set(old_checkpoint_state.urns).difference(now.urns))
        return 0

    GenericCheckpointState.get_percent_entities_changed = nothing_changed


def _stand_in_for_server(parent: Parent, saved: dict[str, Any]) -> None:
    """Keeps a connector's state with the parent, where the recipe has no server to keep it.

    `saved` has each job's last checkpoint.
    """
    on_server = providers.get("datahub")

    class WithParent(IngestionCheckpointingProviderBase):
        @classmethod
        def create(cls, config_dict: dict[str, Any], ctx: Any) -> Any:
            if ctx.graph or config_dict.get("datahub_api"):
                return on_server.create(config_dict, ctx)
            return cls("the state store")

        def get_latest_checkpoint(self, pipeline_name: str, job_name: str) -> Any:
            return saved.get(job_name) and DatahubIngestionCheckpointClass.from_obj(saved[job_name])

        def commit(self) -> None:
            if new := {job: aspect.to_obj() for job, aspect in self.state_to_commit.items()}:
                parent.send("state", saved | new)
            self.committed = True

    providers.register("datahub", WithParent, override=True)
