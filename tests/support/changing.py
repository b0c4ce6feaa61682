"""A file source whose records a test sets, with a target that it can read and edit."""

import json

from metadata_assets.catalog import stored, write
from metadata_assets.catalog.file import CatalogFile
from metadata_assets.catalog.prepare import prepare
from metadata_assets.core.model.file_format import encode_entry
from metadata_assets.core.model.proposal import Proposal, entity_key
from metadata_assets.core.model.urn import parts
from tests.support.pipeline import deliver, invoke, lite, rest, source, write_recipe

DEFAULTS = ("browsePathsV2", "dataPlatformInstance")


def dataset(name):
    return f"urn:li:dataset:(urn:li:dataPlatform:mysql,shop.{name},PROD)"


def tags(*names):
    return {"tags": [{"tag": f"urn:li:tag:{name}"} for name in names]}


def owners(*names, at=0):
    return {
        "owners": [{"owner": f"urn:li:corpuser:{it}", "type": "DATAOWNER"} for it in names],
        "lastModified": {"time": at, "actor": "urn:li:corpuser:scanner"},
    }


def properties(description):
    return {"description": description, "customProperties": {}, "tags": []}


def schema(**types):
    kind = {"type": {"com.linkedin.schema.NumberType": {}}}
    return {
        "schemaName": "t",
        "platform": "urn:li:dataPlatform:mysql",
        "version": 0,
        "hash": "",
        "platformSchema": {"com.linkedin.schema.OtherSchema": {"rawSchema": ""}},
        "fields": [{"fieldPath": k, "nativeDataType": v, "type": kind} for k, v in types.items()],
    }


def profile(millis):
    return {"timestampMillis": millis, "rowCount": 1}


def add_tag(urn, name):
    tag = f"urn:li:tag:{name}"
    record = Proposal.of(
        urn, "globalTags", [{"op": "add", "path": f"/tags/{tag}", "value": {"tag": tag}}]
    )
    record.change_type = "PATCH"
    return record


def deletion(urn, aspect=None):
    return Proposal(urn, aspect or entity_key(urn)[1], change_type="DELETE")


class Setup:
    """With `gms` the target is that server, and otherwise a catalog."""

    def __init__(self, folder, gms=None, **sink):
        self.folder, self.gms, self.file = folder, gms, folder / "records.json"
        self.catalog = CatalogFile.at(folder / "catalog.duckdb")
        self.sink = rest(gms, retry_max_times=1, **sink) if gms else lite(self.catalog.path)
        self.configure()
        self.offer()

    def configure(self, config=(), **top):
        reading = source("file", path=str(self.file), **dict(config))
        top = {"verification": {"wait_seconds": 0}} | top
        self.recipe = write_recipe(self.folder, reading, self.sink, **top)

    def offer(self, *records):
        """Each is a Proposal, or a URN, an aspect and a value."""
        entries = (it if isinstance(it, Proposal) else Proposal.of(*it) for it in records)
        self.file.write_bytes(b"[" + b",".join(map(encode_entry, entries)) + b"]")

    def run(self, *records):
        """Returns the run's id."""
        self.offer(*records)
        return deliver(self.recipe)["run_id"]

    def plan(self, *records):
        self.offer(*records)
        return json.loads(invoke("plan", self.recipe, "--json").stdout)

    def undo(self, run_id):
        return invoke("undo", self.recipe, run_id, "--yes")

    def edit(self, urn, aspect, value):
        """As someone else would. None deletes the aspect."""
        if not self.gms:
            self.catalog.prepare()
            record = Proposal.of(urn, aspect, value) if value else deletion(urn, aspect)
            with self.catalog.writing() as db:
                write.write(db, prepare([record]), "someone else")
        elif value:
            platform, name, origin = parts(urn)
            self.gms.put(*entity_key(urn), {"platform": platform, "name": name, "origin": origin})
            self.gms.put(urn, aspect, value)
        else:
            self.gms.remove(urn, aspect)

    def contents(self):
        """The versioned aspects, without keys, what a server adds, and the reports of runs."""
        if self.gms:
            stored_now = self.gms.stored.items()
            found = {
                key: dict(value)
                for key, value in stored_now
                if key[1] not in DEFAULTS and "dataHub" not in key[0]
            }
        elif self.catalog.exists:
            records = stored.proposals(self.catalog)
            found = {it.key: it.json() for it in records if not it.is_timeseries}
        else:
            found = {}
        for value in found.values():
            value.pop("ownerTypes", None)
        return {key: value for key, value in found.items() if key != entity_key(key[0])}

    def entities(self):
        if self.gms:
            return self.gms.entities
        return set(stored.urns(self.catalog)) if self.catalog.exists else set()
