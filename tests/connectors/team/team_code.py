"""A team's own source and transformers, written for the official client."""

import logging
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from datahub.configuration.common import ConfigModel
from datahub.configuration.validate_field_rename import pydantic_renamed_field
from datahub.emitter.mce_builder import make_dataset_urn
from datahub.emitter.mcp import MetadataChangeProposalWrapper
from datahub.ingestion.api.workunit import MetadataWorkUnit
from datahub.ingestion.source.state.stale_entity_removal_handler import (
    StaleEntityRemovalSourceReport,
    StatefulStaleMetadataRemovalConfig,
)
from datahub.ingestion.source.state.stateful_ingestion_base import (
    StatefulIngestionConfigBase,
    StatefulIngestionSourceBase,
)
from datahub.ingestion.transformer.base_transformer import (
    BaseTransformer,
    LegacyMCETransformer,
    SingleAspectTransformer,
)
from datahub.metadata import schema_classes as model
from datahub.specific.dataset import DatasetPatchBuilder
from pydantic import SecretStr


class Login(ConfigModel):
    handshake: SecretStr


class TablesConfig(StatefulIngestionConfigBase):
    stateful_ingestion: StatefulStaleMetadataRemovalConfig | None = None
    tables: list[str] | int = 2
    password: str = ""
    login: Login | None = None
    anything: dict = {}  # noqa: RUF012
    then: list[str] = []  # noqa: RUF012
    """The methods of `Tables` to call after the last table."""
    _renamed = pydantic_renamed_field("names", "tables")


class Tables(StatefulIngestionSourceBase):
    platform = "team"

    def __init__(self, config, ctx):
        super().__init__(config, ctx)
        self.config, self.report = config, StaleEntityRemovalSourceReport()

    @classmethod
    def create(cls, config_dict, ctx):
        return cls(TablesConfig.model_validate(config_dict), ctx)

    def get_report(self):
        return self.report

    def get_workunits_internal(self):
        tables = self.config.tables
        for name in map(str, range(tables)) if isinstance(tables, int) else tables:
            aspects = [model.DatasetPropertiesClass(name=name)]
            snapshot = model.DatasetSnapshotClass(make_dataset_urn("team", name), aspects)
            yield MetadataWorkUnit(name, mce=model.MetadataChangeEventClass(snapshot))
        for name in self.config.then:
            yield from getattr(self, name)() or ()

    def patch(self):
        builder = DatasetPatchBuilder(make_dataset_urn("team", "0")).add_custom_property("é", "😀")
        yield MetadataWorkUnit("patch", mcp_raw=builder.build()[0])

    def garble(self):
        record = MetadataChangeProposalWrapper(
            entityUrn=make_dataset_urn("team", "0"), aspect=model.SubTypesClass([])
        ).make_mcp()
        record.aspect.value = b"{"
        yield MetadataWorkUnit("garbled", mcp_raw=record)

    def profile(self):
        field = model.DatasetFieldProfileClass("email", min="ana@x.org", sampleValues=["bo@x.org"])
        aspect = model.DatasetProfileClass(1, rowCount=2, fieldProfiles=[field])
        yield MetadataChangeProposalWrapper(
            entityUrn=make_dataset_urn("team", "0"), aspect=aspect
        ).as_workunit()

    def complain(self):
        self.report.warning(title="Odd table", message="It has no key", context="shop.log")
        self.report.failure(title="Denied", message="No access", context=self.config.password)

    def tell(self):
        """Leaks its password, and says where else it can be found."""
        print("printed", self.config.password)
        logging.getLogger("team").warning("logged %s", self.config.password)
        files = [it.read_bytes() for it in Path(tempfile.gettempdir()).rglob("*") if it.is_file()]
        Path("surroundings").write_text(repr([sys.orig_argv, dict(os.environ), files]))

    def quote(self):
        """Quotes every value of its settings, in each way that it can."""
        values = _leaves(self.config.anything)
        values += [self.config.login.handshake.get_secret_value()] if self.config.login else []
        for value in values:
            logging.getLogger("team").warning("logged %s", value)
            print("printed", value)
        self.report.warning(title="Odd", message="It is odd", context=" ".join(values[:12]))
        self.report.failure(title="Denied", message="No access", context=" ".join(values[12:]))

    def chatter(self):
        for number in range(3000):
            logging.getLogger("team").warning("chatter %d", number)
        logging.getLogger("team").error("the real cause")

    def start_helper(self):
        helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        Path("pids.draft").write_text(f"{os.getpid()} {helper.pid} {tempfile.gettempdir()}")
        Path("pids.draft").rename("pids")

    def commit(self):
        self.state_provider.prepare_for_commit()
        self.state_provider.ingestion_checkpointing_state_provider.commit()

    def hang(self):
        while True:
            print("still trying")
            time.sleep(0.2)

    def crash(self):
        print("about to crash")
        os.kill(os.getpid(), signal.SIGSEGV)

    def throw(self):
        raise ConnectionError("the warehouse went away")

    def write(self):
        tag = MetadataChangeProposalWrapper(entityUrn="urn:li:tag:own", aspect=model.StatusClass())
        try:
            self.ctx.graph.emit_mcp(tag)
        except BaseException:
            logging.exception("Going on regardless")


def _leaves(value):
    if isinstance(value, str):
        return [value]
    inner = value.values() if isinstance(value, dict) else value
    return [leaf for item in inner for leaf in _leaves(item)]


class _Transformer(BaseTransformer):
    @classmethod
    def create(cls, config_dict, ctx):
        return cls()

    def entity_types(self):
        return ["dataset"]


class Shout(_Transformer, SingleAspectTransformer):
    def aspect_name(self):
        return "datasetProperties"

    def transform_aspect(self, entity_urn, aspect_name, aspect):
        if aspect and aspect.name == "bad":
            raise ValueError("cannot shout it")
        if aspect:
            aspect.name = aspect.name.upper()
        return aspect


class CountAspects(_Transformer, LegacyMCETransformer):
    """Of the older kind, which sees only snapshots."""

    def transform_one(self, mce):
        aspects = mce.proposedSnapshot.aspects
        aspects.append(model.BrowsePathsClass([f"/{len(aspects)}"]))
        return mce
