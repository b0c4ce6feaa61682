"""The folder for state and the demo's files."""

import os
from pathlib import Path


def home() -> Path:
    return (
        Path(os.environ.get("METADATA_ASSETS_HOME") or "~/.metadata-assets").expanduser().resolve()
    )
