"""DataHub's public showcase export, where DATAHUB_TEST_SHOWCASE names the folder that holds it."""

import json
import os
from pathlib import Path

import pytest

FOLDER = os.environ.get("DATAHUB_TEST_SHOWCASE")
MARKS = [
    pytest.mark.slow,
    pytest.mark.skipif(not FOLDER, reason="set DATAHUB_TEST_SHOWCASE to the showcase's folder"),
]


def read_aspects():
    entries = [e for path in Path(FOLDER).glob("*.json") for e in json.loads(path.read_text())]
    return {
        (e["entityUrn"], e["aspectName"]): (
            e["aspect"]["json"] if "json" in e["aspect"] else json.loads(e["aspect"]["value"])
        )
        for e in entries
    }
