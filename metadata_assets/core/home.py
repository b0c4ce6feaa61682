"""The folder for state and the demo's files."""

import os
from pathlib import Path


def home() -> Path:
    folder = os.environ.get("METADATA_ASSETS_HOME") or "~/.metadata-assets"
    return Path(folder).expanduser().resolve()
