"""Small records that are valid in DataHub's model."""

import json

from metadata_assets.core.model.proposal import Proposal
from tests.support.table import dataset, status


def step_of(report):
    [step] = report["steps"].values()
    return step


def statuses(count):
    return [Proposal.of(dataset(n), "status", status(n)) for n in range(count)]


def tags(*names):
    value = {"tags": [{"tag": f"urn:li:tag:{name}"} for name in names]}
    return Proposal.of(dataset(0), "globalTags", value)


def add_tag(name):
    return _patch(op="add", path=f"/tags/urn:li:tag:{name}", value={"tag": f"urn:li:tag:{name}"})


def remove_tag(name):
    return _patch(op="remove", path=f"/tags/urn:li:tag:{name}")


def _patch(**operation):
    return Proposal(dataset(0), "globalTags", json.dumps([operation]).encode(), change_type="PATCH")
