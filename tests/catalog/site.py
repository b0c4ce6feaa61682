"""A catalog's pages on a server of their own, and a walk over their links."""

import contextlib
import html
import re
import socket
import threading
from urllib.parse import urldefrag

import requests
import uvicorn

from metadata_assets.catalog.web import server


@contextlib.contextmanager
def served(shelf):
    """Gives a function that gets a path."""
    web = uvicorn.Server(uvicorn.Config(server.application(shelf.file), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=web.run, args=[[listener]])
        thread.start()
        try:
            yield lambda route, method="GET", headers=None, **params: requests.request(
                method, address + route, params=params, headers=headers, timeout=30
            )
        finally:
            web.should_exit = True
            thread.join()


def text_of(response):
    assert response.status_code == 200, response.text
    return " ".join(re.sub("<[^>]*>", " ", response.text).split())


def links_in(response, label=""):
    found = re.findall(rf'<a [^>]*href="([/#][^"]*)"[^>]*>{label}', response.text)
    return [html.unescape(link) for link in found]


def crawl(get, likeness=str):
    """Follows the links from the first page, one of each likeness. Returns the addresses."""
    waiting, seen = ["/", "/?removed=1"], {}
    while waiting:
        if likeness(address := waiting.pop()) in seen:
            continue
        seen[likeness(address)] = address
        page = get(address)
        assert page.status_code == 200, address
        for link in links_in(page):
            target, place = urldefrag(link)
            assert target or f'id="{place}"' in page.text, (address, link)
            waiting += [target] if target else []
    return list(seen.values())


def same_entity_and_options(address):
    """For `crawl`: each entity and page of results, with one value of every other option."""
    entity = re.findall(r"\b(?:urn|list)=[^&]*", address)
    options = re.findall(r"[?&](\w+)=", address)
    if address.startswith("/entity"):
        return "depth" if "depth" in options else (*entity, *options)
    return address if set(options) <= {"page", "removed"} else (options[0], len(options) > 1)
