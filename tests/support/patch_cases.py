"""300 made-up patches, each with what DataHub's own Java templates made of it.

`master` is DataHub at db53644770. No server was run, so its hooks and validators had no part.
"""

import json
import lzma
from pathlib import Path
from typing import Any, NamedTuple

from metadata_assets.core.model.proposal import Proposal

NOW = 1_800_000_000_000
"""The time of the stamps that the server added."""


class Case(NamedTuple):
    name: str
    aspect: str
    stored: Any
    patch: Any
    result: Any
    """None where DataHub refuses the patch."""
    result_on_1_5: Any


def _read():
    text = lzma.decompress(Path(__file__).with_suffix(".jsonl.xz").read_bytes()).decode()
    for line, case in enumerate(map(json.loads, text.replace('"NOW"', str(NOW)).splitlines()), 1):
        aspect, result = case["aspect"], case["results"]["master"].get("value")
        older = case["results"]["v1.5.0"].get("value")
        yield Case(f"{line}-{aspect}", aspect, case["stored"], case["patch"], result, older)


def patch_record(urn, aspect, patch):
    return Proposal(urn, aspect, json.dumps(patch).encode(), change_type="PATCH")


CASES = list(_read())
