"""The folder for state and the demo's files."""

import os
import re
from contextlib import suppress
from pathlib import Path

from metadata_assets.core import private

_DEFAULT_NAME = ".metadata-assets"
_OUR_ENTRY = re.compile(
    r"(state|outages)(\.[\w-]+)?\.sqlite.*|connectors|demo|(dagster|findings)(\.[\w-]+)?"
)


def home() -> Path:
    """Gives the folder, which may not exist yet. If it does, what is ours there is made private."""
    given = os.environ.get("METADATA_ASSETS_HOME") or f"~/{_DEFAULT_NAME}"
    folder = Path(given).expanduser().resolve()
    with suppress(OSError):
        entries = list(folder.iterdir())
        ours = [entry for entry in entries if _OUR_ENTRY.fullmatch(entry.name)]
        # A folder that also holds other things, such as a project's, is not ours to close.
        if folder.name == _DEFAULT_NAME or ours == entries:
            private.restrict(folder)
        for entry in ours:
            private.restrict(entry)
    return folder
