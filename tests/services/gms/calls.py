"""Plain requests, for the stand-in's own tests."""

import json
from urllib.parse import quote

import requests

TAG = "urn:li:tag:a"
DATASET = "urn:li:dataset:(urn:li:dataPlatform:mysql,shop.orders,PROD)"
OTHER = DATASET.replace("orders", "items")
LIVE = {"removed": False}
INVALID = {"removed": "no"}


def proposal(urn=TAG, aspect="status", value=LIVE, **fields):
    text = value if isinstance(value, str) else json.dumps(value)
    return {
        "entityType": urn.split(":")[2],
        "entityUrn": urn,
        "changeType": "UPSERT",
        "aspectName": aspect,
        "aspect": {"contentType": "application/json", "value": text},
        **fields,
    }


def send(gms, *proposals, asynchronous="false", **options):
    body = {"async": asynchronous, "proposals": proposals}
    return requests.post(f"{gms.url}/aspects?action=ingestProposalBatch", json=body, **options)


def queue(gms, *proposals):
    return send(gms, *proposals, asynchronous="true")


def delete(gms, urn, rest=""):
    path = f"{urn.split(':')[2]}/{quote(urn, safe='')}{rest}"
    return requests.delete(f"{gms.url}/openapi/v3/entity/{path}")


def action(gms, name, resource="entities", **body):
    return requests.post(f"{gms.url}/{resource}?action={name}", json=body)
