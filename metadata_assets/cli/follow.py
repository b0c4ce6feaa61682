"""`follow`."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from metadata_assets.cli import output, report, summary
from metadata_assets.cli.options import RecipeFile, Verbose
from metadata_assets.cli.startup import gc_paused
from metadata_assets.core.errors import UsageError

if TYPE_CHECKING:
    from metadata_assets.core.model.results import RunReport

GRACE_SECONDS = 10


def follow(recipe: RecipeFile, verbose: Verbose = False) -> None:
    """Copy a DataHub, then stay up and deliver its changes as they happen."""
    if str(recipe.path) == "-":
        raise UsageError("`follow` reads its recipe more than once, so give it as a file.")
    with gc_paused():
        from metadata_assets.engine import follow, notify
        from metadata_assets.engine.context import opened
        from metadata_assets.orchestration.follow_events import FollowEvents

    pipeline = notify.load_to_run(recipe)
    with opened(pipeline) as run, FollowEvents(pipeline.address) as events:

        def on_run(result: "RunReport") -> None:
            events.add(result)
            output.begin_run()
            news = [*summary.delivered(result, run.pipeline), *summary.changed(result)]
            news += summary.findings(result)
            news += map(summary.Line, summary.verdicts(result))
            if news or result.outcome != "succeeded":
                heading = f"Since {result.stop_time:%Y-%m-%d %H:%M:%S} UTC: {result.outcome}."
                output.say(heading, summary.colour_of(result.outcome), error=True)
                lines = [*(report.figures(result) if verbose else ()), *news]
                report.show((it._replace(text=f"  {it.text}") for it in lines), error=True)

        with _stop_on_signal() as stop:
            result = follow.follow(run, stop, on_run)
    output.say("Stopped. The next `follow` or `run` goes on from here.", error=True)
    raise typer.Exit(result.exit_code)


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
