"""`follow`."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from metadata_assets.cli import output
from metadata_assets.cli.options import RecipeFile
from metadata_assets.common.gc_pause import gc_paused

if TYPE_CHECKING:
    from metadata_assets.model.results import RunReport

GRACE_SECONDS = 10


def follow(recipe: RecipeFile) -> None:
    """Copy a DataHub, then stay up and deliver its changes as they happen."""
    with gc_paused():
        from metadata_assets.operations import follow, state
        from metadata_assets.orchestration.reporter import Reporter

    with state.opened(recipe) as run, Reporter(run.pipeline.path) as reporter:

        def on_run(report: "RunReport") -> None:
            reporter.add(report)
            written = sum(it.sink.get("total_records_written", 0) for it in report.steps.values())
            if written or report.outcome != "succeeded":
                when = f"{report.stop_time:%Y-%m-%d %H:%M:%S} UTC"
                output.say(f"Since {when}: {written:,} written, {report.outcome}", error=True)

        with _stop_on_signal() as stop:
            report = follow.follow(run, stop, on_run)
    output.say("Stopped. The next `follow` or `run` goes on from here.", error=True)
    raise typer.Exit(report.exit_code)


@contextmanager
def _stop_on_signal() -> Iterator[threading.Event]:
    """SIGINT or SIGTERM sets the event. A second one, or the grace period's end, interrupts."""
    stop = threading.Event()
    impatient = threading.Timer(
        GRACE_SECONDS, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]
    )

    def handle(*_: object) -> None:
        signal.signal(signal.SIGINT, before)
        # From another thread: this one may have been interrupted while it held the event's lock.
        threading.Thread(target=stop.set).start()
        impatient.start()

    before = signal.signal(signal.SIGINT, handle)  # `main` turns SIGTERM into it.
    try:
        yield stop
    finally:
        impatient.cancel()
        signal.signal(signal.SIGINT, before)
