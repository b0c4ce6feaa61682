"""The read-only server: its routes, and how it listens."""

import contextlib
import ipaddress
import socket
from collections.abc import AsyncIterator, Callable
from importlib.resources import files
from urllib.parse import urlsplit

import uvicorn
from duckdb import DuckDBPyConnection as Connection
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from metadata_assets.catalog import terminal
from metadata_assets.catalog.entities import NotFound
from metadata_assets.catalog.file import CatalogFile
from metadata_assets.catalog.web import lite_routes, pages
from metadata_assets.catalog.web.open_file import OpenFile
from metadata_assets.catalog.web.rendering import render
from metadata_assets.core.errors import Error, UsageError
from metadata_assets.core.model import aspects

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; "
    "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}
_Endpoint = Callable[[Request], Response]


def serve(file: CatalogFile, host: str, port: int) -> None:
    with file.reading():  # A wrong file is reported now, not on the first page.
        pass
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise UsageError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Give another --host or --port."
        ) from None
    address, port = listener.getsockname()[:2]
    if not (private := _is_loopback(address)):
        terminal.note("There is no login: whoever can reach this address can read the catalog.")
    shown = f"[{host}]" if ":" in host else host
    print(f"Serving {file.path} at http://{shown}:{port} (Ctrl+C stops it)", flush=True)
    config = uvicorn.Config(application(file, private), log_level="warning", ws="none")
    with listener, contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


def application(file: CatalogFile, private: bool = True) -> Starlette:
    """Builds the app. If `private`, it answers only loopback names, against DNS rebinding."""
    catalog = OpenFile(file)

    @contextlib.asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        with catalog.watched():
            yield

    def page(
        view: Callable[[Connection, Request], str], respond: Callable[[str], Response] = _html
    ) -> _Endpoint:
        def endpoint(request: Request) -> Response:
            try:
                with catalog.reading() as db:
                    return respond(view(db, request))
            except Error as error:
                return _html(render("error.html", message=str(error)), _status(error))

        return endpoint

    def data(view: Callable[[Connection, Request], object]) -> _Endpoint:
        def endpoint(request: Request) -> Response:
            try:
                with catalog.reading() as db:
                    return _json(view(db, request))
            except Error as error:
                return _json({"detail": str(error)}, _status(error))

        return endpoint

    def guarded(endpoint: _Endpoint) -> _Endpoint:
        def answer(request: Request) -> Response:
            if private and not _names_loopback(request.headers.get("host", "")):
                return PlainTextResponse("Open this server as localhost or 127.0.0.1.", 400)
            response = endpoint(request)
            response.headers.update(_HEADERS)
            return response

        return answer

    routes: dict[str, _Endpoint] = {
        "/": page(pages.search_page),
        "/entity": page(pages.entity_page),
        "/impact.csv": page(pages.impact_csv, _csv),
        "/copy.js": _asset("copy.js", "text/javascript"),
        "/style.css": _asset("style.css", "text/css"),
        "/canvas.js": _asset("canvas.js", "text/javascript"),
        "/ping": lambda _: _json({"ping": "pong"}),
        "/entities": data(lite_routes.list_entities),
        "/entities/{urn:path}": data(lite_routes.get_entity),
        "/browse": data(lite_routes.browse_path),
        "/search": data(lite_routes.search_entities),
    }
    guarded_routes = [Route(path, guarded(view)) for path, view in routes.items()]
    unknown = guarded(_unknown_address)
    handlers = {404: lambda request, _: unknown(request)}
    return Starlette(routes=guarded_routes, exception_handlers=handlers, lifespan=lifespan)


def _unknown_address(_: Request) -> Response:
    return _html(render("error.html", message="There is no page at this address."), 404)


def _html(text: str, status: int = 200) -> Response:
    return HTMLResponse(text.encode(errors="replace"), status)


def _csv(text: str) -> Response:
    """Excel takes a file for UTF-8 only if it starts with a byte order mark."""
    headers = {"Content-Disposition": 'attachment; filename="impact.csv"'}
    return Response(text.encode("utf-8-sig"), headers=headers, media_type="text/csv")


def _asset(name: str, media_type: str) -> _Endpoint:
    content = files(__package__).joinpath(name).read_bytes()
    return lambda _: Response(content, media_type=media_type)


def _json(value: object, status: int = 200) -> Response:
    return Response(aspects.dumps(value), status, media_type="application/json")


def _status(error: Error) -> int:
    if isinstance(error, NotFound):
        return 404
    return 400 if isinstance(error, UsageError) else 503


def _names_loopback(host_header: str) -> bool:
    try:
        name = urlsplit(f"//{host_header}").hostname or ""
        return name == "localhost" or name.endswith(".localhost") or _is_loopback(name)
    except ValueError:
        return False


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback
