"""Finds the URNs of domains that a recipe gives by URN, id or name."""

import re
from collections.abc import Iterable

from metadata_assets.clients.gms import reads
from metadata_assets.clients.gms.config import ServerConfig
from metadata_assets.clients.http import Http
from metadata_assets.core.errors import UsageError
from metadata_assets.core.model import urn

_UUID = re.compile(r"\w+(-\w+){4}")


def domain_urns(names: Iterable[str], server: ServerConfig | None) -> dict[str, str]:
    """Maps names to URNs. The server is asked about any name that is not a URN or a UUID."""
    found = {n: n if n.startswith(urn.PREFIX) else urn.make("domain", n) for n in names}
    to_look_up = [name for name in found if found[name] != name and not _UUID.fullmatch(name)]
    if not to_look_up:
        return found
    if server is None:
        raise UsageError(
            f"It takes a server to look up the domain `{to_look_up[0]}`. "
            "Give its URN, urn:li:domain:<id>, or add `datahub_api` to the recipe."
        )
    with Http(server.http_endpoint()) as http:
        keys = [(u, "domainProperties") for page in reads.urn_pages(http, "domain") for u in page]
        titles = {record.urn: record.json().get("name") for record in reads.current(http, keys)}
    for name in to_look_up:
        if found[name] in titles:
            continue
        matches = sorted(domain for domain, title in titles.items() if title == name)
        if len(matches) != 1:
            count = f"several domains ({', '.join(matches)})" if matches else "no domain"
            raise UsageError(f"{server.server} has {count} called `{name}`. Give the URN.")
        found[name] = matches[0]
    return found
