"""Reports a run where its recipe says, which by default is DataHub's Ingestion page."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from metadata_assets.clients.gms.config import ServerConfig
from metadata_assets.core import private
from metadata_assets.core.errors import Error, PermanentError, TransientError, describe
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.core.model.report import Report
from metadata_assets.core.model.results import RunReport
from metadata_assets.engine import ingestion_page
from metadata_assets.recipe.loader import Pipeline
from metadata_assets.recipe.reporting import FileSettings, PageSettings, Reporter
from metadata_assets.sinks.base import SinkContext
from metadata_assets.sinks.target import Target

_HOW_TO_STOP = "To stop trying, set `reporting: [{type: datahub, config: {enabled: false}}]`."


def report_run(
    pipeline: Pipeline, run: RunReport, is_whole: bool, link: ingestion_page.Link, report: Report
) -> None:
    """Tells the reporters of a run's start and end. Their own faults go into `report`.

    `is_whole` says that no step is left. A server lets nobody change a run that has succeeded.
    """
    begins = run.outcome == "unfinished" and len(run.steps) == 1
    ends = run.outcome == "failed" or (is_whole and run.outcome != "unfinished")
    reporters = list(pipeline.recipe.reporting)
    if pipeline.options.default_report and not any(it.type == "datahub" for it in reporters):
        reporters.append(Reporter(type="datahub"))
    for reporter in reporters:
        settings = reporter.config
        if isinstance(settings, FileSettings) and ends:
            with _noting_faults(reporter, run, report):
                text = json.dumps(ingestion_page.structured_report(pipeline, run, link), indent=2)
                with open(Path(settings.filename).expanduser(), "w", opener=private.opener) as file:
                    file.write(text + "\n")
        elif isinstance(settings, PageSettings) and ends:
            with _noting_faults(reporter, run, report):
                _to_page(pipeline, settings, run, ingestion_page.result(pipeline, run, link))
        elif isinstance(settings, PageSettings) and begins:
            with suppress(Error):  # The end writes all of it again.
                _to_page(pipeline, settings, run, None)


def _to_page(
    pipeline: Pipeline, settings: PageSettings, run: RunReport, result: Proposal | None
) -> None:
    target = Target.of(settings.sink or pipeline.recipe.sink)
    if not settings.enabled or not (settings.sink or target.sink.server):
        return
    # Whether an incremental run is idle is known only at its end.
    is_incremental = any(stream.windowed or stream.is_change_log for stream in pipeline.streams)
    if is_incremental and (not result or (run.outcome == "succeeded" and not run.sent_anything)):
        return
    records = ingestion_page.request(pipeline, run, with_recipe=settings.report_recipe)
    for place in target.places:
        _write(place, [*records, result] if result else records, run.run_id)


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


def _write(place: Target, records: list[Proposal], run_id: str) -> None:
    if is_rest := isinstance(place.config, ServerConfig):
        # After an outage, the run should not wait through it again.
        retries = {"retry_max_times": min(place.config.retry_max_times, 1)}
        place = replace(place, config=place.config.model_copy(update=retries))
    context = SinkContext(run_id, Report(quiet=True))
    with place.open_writer(context) as writer:
        refused = writer.write(records, sync=is_rest)
    place.finish(context, is_whole=True)
    if refused:
        raise PermanentError(refused[0].reason)
