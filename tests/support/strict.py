"""Holds what we emit against a server that is as strict as DataHub's quickstart."""

import requests

from tests.services.gms import GMS, conformance


def assert_stored_whole(records):
    """Written in this order, none is refused or skipped, and none has a field the model lacks."""
    with GMS(log_requests=False) as gms:
        url = f"{gms.url}/aspects?action=ingestProposalBatch"
        answer = requests.post(url, json={"proposals": list(map(_proposal, records))})
        assert answer.ok, answer.text
        assert gms.skipped == []
    for record in records:
        if record.change_type != "PATCH":
            unknown = conformance.inspect(record.aspect, record.json()).unknown_fields
            assert [(record.key, name) for _, name in unknown] == []


def _proposal(record):
    return {
        "entityType": record.entity_type,
        "entityUrn": record.urn,
        "changeType": record.change_type,
        "aspectName": record.aspect,
        "aspect": {"value": record.value.decode("latin-1"), "contentType": record.content_type},
    }
