"""Signals a child process together with all that it started."""

import os
import signal
import subprocess
from contextlib import suppress


def signal_group(process: subprocess.Popen[bytes], number: signal.Signals) -> None:
    """The process must have been started in a session of its own. Its group may be gone."""
    with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies.
        os.killpg(process.pid, number)
