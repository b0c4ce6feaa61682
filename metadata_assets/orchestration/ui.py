"""Serves the Dagster UI, with its daemon, for the command line."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from metadata_assets.core.process_group import signal_group
from metadata_assets.orchestration.launch import dagster_home, open_instance
from metadata_assets.orchestration.names import LOCATION, UI_VARIABLE, WORKING_DIRECTORY
from metadata_assets.recipe.files import RECIPES_VARIABLE
from metadata_assets.recipe.finder import Finder


def serve_ui(recipes: Sequence[Path], host: str, port: int) -> int:
    """Runs the UI with its daemon until it is interrupted. Returns its exit code."""
    # It refuses a wrong path or project here, in fewer words than Dagster would.
    members = Finder(lenient=True).listing(recipes).members
    with open_instance():
        pass
    environment = os.environ | {
        "DAGSTER_HOME": str(dagster_home()),
        "DAGSTER_DISABLE_TELEMETRY": "true",
        RECIPES_VARIABLE: os.pathsep.join(map(str, recipes)),
        UI_VARIABLE: f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}",
    }
    folder = None
    if any(member.project for member in members):
        # Dagster would load the working directory's `.env`, and let it outdo the environment.
        folder, environment[WORKING_DIRECTORY] = dagster_home(), str(Path.cwd())
    target = ["--module-name", LOCATION, "--host", host, "--port", str(port)]
    # Dagster advises `dg dev` instead, which does not apply to our users.
    python = [sys.executable, "-W", "ignore:Function `dev_command` is superseded"]
    command = [*python, "-m", "dagster", "dev", *target, "--log-level", "warning"]
    # Dagster gets its own session, so that Ctrl+C reaches it only once, through us. A second
    # signal would end it before it has stopped its child processes.
    with subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True) as dagster:
        try:
            return dagster.wait()
        except KeyboardInterrupt:
            dagster.send_signal(signal.SIGINT)
            dagster.wait()
            # Dagster leaves runs in progress behind, in its process group.
            signal_group(dagster, signal.SIGTERM)
            return 0
