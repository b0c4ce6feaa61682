"""The least a copy can do: read every row and post it, with no checkpoint, order or retry.

python -m benchmarks.bare_loop DATABASE_URL SERVER_URL
"""

import sys
from urllib.parse import urlsplit

import msgspec
import pymysql
import requests

_QUERY = "SELECT urn, aspect, metadata, systemmetadata FROM metadata_aspect_v2 WHERE version = 0"


def main(database_url, server_url):
    address, session = urlsplit(database_url), requests.Session()
    login = {"user": address.username, "password": address.password, "database": address.path[1:]}
    connection = pymysql.connect(host=address.hostname, port=address.port, **login)
    cursor = connection.cursor(pymysql.cursors.SSCursor)
    cursor.execute(_QUERY)
    while rows := cursor.fetchmany(100):
        proposals = [
            {
                "entityType": urn.split(":", 3)[2],
                "entityUrn": urn,
                "changeType": "UPSERT",
                "aspectName": aspect,
                "aspect": {"contentType": "application/json", "value": value},
                "systemMetadata": msgspec.Raw(system),
            }
            for urn, aspect, value, system in rows
        ]
        body = msgspec.json.encode({"async": "true", "proposals": proposals})
        session.post(f"{server_url}/aspects?action=ingestProposalBatch", body).raise_for_status()


if __name__ == "__main__":
    main(*sys.argv[1:])
