"""Runs records through transformers."""

from metadata_assets.core.model.proposal import Batch, Proposal
from metadata_assets.transformers import TransformerChoice, transform
from tests.support.scans import new_scan

ANA, BO = "urn:li:corpuser:ana", "urn:li:corpuser:bo"
TAG = "urn:li:tag:a"


def dataset(name, env="PROD", platform="mysql"):
    return f"urn:li:dataset:(urn:li:dataPlatform:{platform},{name},{env})"


ORDERS, USERS = dataset("shop.orders"), dataset("crm.users")


def step(type, **config):
    return {"type": type, "config": config}


def status(urn):
    return Proposal.of(urn, "status", {"removed": False})


def owners(*names):
    return [{"owner": name, "type": "DATAOWNER"} for name in names]


def ownership(urn, *names):
    return Proposal.of(urn, "ownership", {"owners": owners(*names)})


def through(steps, batches, **scan):
    choices = [TransformerChoice.model_validate(item) for item in steps]
    return transform(choices, iter(batches), new_scan(**scan))


def transformed(steps, records, **scan):
    batches = list(through(steps, [Batch(records)], **scan))
    assert not [refusal for batch in batches for refusal in batch.refused]
    return [record for batch in batches for record in batch.records]
