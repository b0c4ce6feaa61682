"""Finds the faults in connection settings for which PyMySQL would name no key and no file."""

import inspect
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from metadata_assets.core.config.base import suggest

_TLS = (
    "To require TLS, set `ssl: {ca: FILE}` under `options.connect_args`, or "
    "`ssl: {check_hostname: false}` to trust any certificate. `ssl_disabled: true` turns it off."
)


def fault(settings: Mapping[str, Any]) -> str | None:
    """`settings` are the driver's arguments, from the address and from `connect_args`."""
    import pymysql

    known = inspect.signature(pymysql.connect).parameters
    for key in settings:
        if key not in known:
            is_tls = "ssl" in str(key).lower() or "tls" in str(key).lower()
            cure = _TLS if is_tls else f"Remove it. {suggest(str(key), known)}"
            return f"the driver has no setting `{key}`. {cure}".strip()
    block = settings.get("ssl") or {}
    if not isinstance(block, Mapping):
        return f"`ssl` must hold keys and values. {_TLS}"
    if settings.get("ssl_disabled"):
        return None
    names = ("ca", "capath", "cert", "key", "password")
    tls = {name: settings.get(f"ssl_{name}") or block.get(name) for name in names}
    return _fault_in_files(tls | {"password": settings.get("ssl_key_password") or tls["password"]})


def _fault_in_files(tls: Mapping[str, Any]) -> str | None:
    for name in ("ca", "capath", "cert", "key"):
        if tls[name] and not Path(str(tls[name])).exists():
            return f"`ssl_{name}` names {tls[name]}, which does not exist. Give its full path."
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if tls["ca"]:
            context.load_verify_locations(tls["ca"])
    except OSError as error:
        return f"`ssl_ca` names {tls['ca']}, which cannot be read as a PEM certificate: {error}"
    try:
        if tls["cert"]:
            context.load_cert_chain(tls["cert"], tls["key"], tls["password"] or "")
    except OSError as error:
        return (
            f"`ssl_cert` and `ssl_key` must name a PEM certificate and its key, and "
            f"{tls['cert']} with {tls['key'] or 'no key'} is not that: {error}"
        )
    return None
