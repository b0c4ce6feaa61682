"""A scan whose records a test sets: the `file` source's reading, under another type's name."""

import json
from dataclasses import replace

from metadata_assets.core.model.file_format import encode_entry
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.sources import SOURCES, file
from tests.support.pipeline import invoke, source, write_recipe

SOURCE = replace(file.SOURCE, filtered=None)
LIVE = {"removed": False}


def register(monkeypatch):
    monkeypatch.setitem(SOURCES, "scan", f"{__name__}:SOURCE")


class Scan:
    """One pipeline that writes to the target of a `Setup`."""

    def __init__(self, setup, name="scan", **top):
        self.setup, self.name, self.file = setup, name, setup.folder / f"{name}.json"
        self.configure(**top)

    def configure(self, stateful=(), aspect=None, **top):
        stateful = {"enabled": True} | dict(stateful)
        reading = source("scan", path=str(self.file), aspect=aspect, stateful_ingestion=stateful)
        top = {"verification": {"wait_seconds": 0}} | top
        self.recipe = write_recipe(self.setup.folder, reading, self.setup.sink, self.name, **top)

    def offer(self, *records):
        """Each is a Proposal, a URN with an aspect and a value, or the URN of an entity to list."""
        entries = ((it, "status", LIVE) if isinstance(it, str) else it for it in records)
        made = (it if isinstance(it, Proposal) else Proposal.of(*it) for it in entries)
        self.file.write_bytes(b"[" + b",".join(map(encode_entry, made)) + b"]")

    def run(self, *records, exits=0):
        self.offer(*records)
        result = invoke("run", self.recipe)
        assert result.returncode == exits, result.stdout + result.stderr
        return result.stdout + result.stderr

    def plan(self):
        return json.loads(invoke("plan", self.recipe, "--json").stdout)
