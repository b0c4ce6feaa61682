"""Reports a run where its recipe says, which by default is DataHub's Ingestion page."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from metadata_assets.clients.gms.config import ServerConfig
from metadata_assets.core.errors import Error, PermanentError, TransientError, describe
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.core.model.report import Report
from metadata_assets.core.model.results import RunReport
from metadata_assets.engine import ingestion_page
from metadata_assets.engine.delivery.confirm import UNCONFIRMED
from metadata_assets.recipe.loader import Pipeline
from metadata_assets.recipe.reporting import FileSettings, PageSettings, Reporter
from metadata_assets.sinks import SinkChoice
from metadata_assets.sinks.base import SinkContext

_HOW_TO_STOP = "To stop trying, set `reporting: [{type: datahub, config: {enabled: false}}]`."


@dataclass(frozen=True)
class Reporting:
    """Call it as each step begins and ends. Its own faults go into that step's report."""

    pipeline: Pipeline
    steps: Collection[str]
    """All that this run is to do. A server lets nobody change a run that has succeeded."""
    link: str | None = None
    """The run's page in Dagster."""

    def __call__(self, run: RunReport, report: Report) -> None:
        begins = run.outcome == "unfinished" and len(run.steps) == 1
        whole = run.outcome != "unfinished" and set(self.steps) <= set(run.steps)
        ends = whole or run.outcome == "failed"
        for reporter in self._reporters():
            settings = reporter.config
            if isinstance(settings, FileSettings) and ends:
                with _noting_faults(reporter, run, report):
                    self._to_file(settings, run)
            elif isinstance(settings, PageSettings) and ends:
                with _noting_faults(reporter, run, report):
                    self._to_page(settings, run, ended=True)
            elif isinstance(settings, PageSettings) and begins:
                with suppress(Error):  # The end writes all of it again.
                    self._to_page(settings, run, ended=False)

    def _reporters(self) -> list[Reporter]:
        given = list(self.pipeline.recipe.reporting)
        named = any(reporter.type == "datahub" for reporter in given)
        return given if named else [*given, Reporter(type="datahub")]

    def _to_file(self, settings: FileSettings, run: RunReport) -> None:
        document = ingestion_page.structured_report(self.pipeline, run, self.link)
        Path(settings.filename).expanduser().write_text(json.dumps(document, indent=2) + "\n")

    def _to_page(self, settings: PageSettings, run: RunReport, *, ended: bool) -> None:
        sink = settings.sink or self.pipeline.recipe.sink
        if not settings.enabled or not (settings.sink or sink.is_server):
            return
        # Whether an incremental run is idle is known only at its end.
        incremental = any(it.windowed or it.is_change_log for it in self.pipeline.streams)
        if incremental and (not ended or _was_idle(run)):
            return
        records = ingestion_page.request(self.pipeline, run, with_recipe=settings.report_recipe)
        if ended:
            records.append(ingestion_page.result(self.pipeline, run, self.link))
        _write(sink, records, run.run_id)


def _was_idle(run: RunReport) -> bool:
    unconfirmed = any(step.sink.get(UNCONFIRMED) for step in run.steps.values())
    return run.outcome == "succeeded" and not (unconfirmed or ingestion_page.records_written(run))


@contextmanager
def _noting_faults(reporter: Reporter, run: RunReport, report: Report) -> Iterator[None]:
    try:
        yield
    except (Error, OSError) as error:
        if run.outcome == "failed" and isinstance(error, TransientError):
            return  # The run's own error is the news, and most likely of the same outage.
        note = report.fail if reporter.required else report.warn
        place = "DataHub's Ingestion page" if reporter.type == "datahub" else "its file"
        hint = f"\n{_HOW_TO_STOP}" if reporter.type == "datahub" else ""
        note(f"The run could not be reported to {place}: {describe(error)}{hint}")


def _write(sink: SinkChoice, records: list[Proposal], run_id: str) -> None:
    config, is_rest = sink.config, isinstance(sink.config, ServerConfig)
    if is_rest:  # After an outage, the run should not wait through it again.
        config = config.model_copy(update={"retry_max_times": min(config.retry_max_times, 1)})
    with sink.plugin.open(config, SinkContext(run_id, Report(quiet=True))) as writer:
        refused = writer.write(records, sync=is_rest)
    sink.plugin.finish(config, run_id)
    if refused:
        raise PermanentError(refused[0].reason)
