"""Sends one message through Apprise."""

import logging
import re
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import unquote

from metadata_assets.core.errors import TransientError, UsageError
from metadata_assets.core.redaction import MASK, redact
from metadata_assets.recipe.notify import Recipient
from metadata_assets.state.notifications import Message

if TYPE_CHECKING:
    from apprise import Apprise

SECONDS = 20
_SHORTEST_SECRET = 4
# `<!channel>`, `<at>Ana</at>`, `<https://...|words>` and `@everyone`, but no e-mail address.
# Discord also finds a mention inside a word.
_MARKUP_START = re.compile(
    r"<(?=\S)|(?<![^\W_])@(?=\S)|@(?=everyone|here|channel|room|\d)|@(?=\S)(?![\w-]+\.\w)",
    re.IGNORECASE,
)
_LOGS_WITH_URLS = (
    "apprise",
    "urllib3.connection",
    "urllib3.connectionpool",
    "urllib3.poolmanager",
    "urllib3.util.retry",
)
_ZERO_WIDTH_SPACE = "\u200b"


def service_for(recipient: Recipient) -> "Apprise":
    from apprise import Apprise, AppriseAsset  # Slow to import, and most runs send nothing.

    logging.getLogger("apprise").propagate = False  # We report its faults ourselves.
    for name in _LOGS_WITH_URLS:
        logging.getLogger(name).addFilter(_masking(recipient.url))
    asset = AppriseAsset(
        app_id="metadata-assets",
        app_desc="metadata-assets",
        app_url="",
        image_url_mask="",
        image_url_logo="",
        interpret_emojis=False,
    )
    # `Apprise.add` would take a URL with a comma or a space for several.
    if not (service := Apprise.instantiate(recipient.url, asset=asset)):
        raise UsageError(
            f"Apprise does not take this {recipient.service}:// URL. See its documentation for "
            "the form."
        )
    return Apprise(service, asset=asset)


def send(recipient: Recipient, message: Message) -> None:
    from apprise import NotifyFormat, NotifyType

    kind = NotifyType.WARNING
    if "failed" in message.events:
        kind = NotifyType.FAILURE
    elif "recovered" in message.events:
        kind = NotifyType.SUCCESS
    elif not message.events:
        kind = NotifyType.INFO
    # The link comes early, since some services cut a long message.
    first, *rest = map(as_text, message.lines)
    body = "\n".join([first, f"Link: {recipient.link or message.link}", *rest])
    result = service_for(recipient).notify(
        body, as_text(message.title), kind, NotifyFormat.TEXT, timeout=SECONDS
    )
    if not result:
        reasons = " ".join(dict.fromkeys(entry.message for entry in result.logs()))
        raise TransientError(_without(recipient.url, reasons) or "It gave no reason.")


def as_text(words: str) -> str:
    """Breaks up what a chat would take for a mention, also where a webhook passes the text on."""
    return _MARKUP_START.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", words)


@cache
def _masking(url: str) -> Callable[[logging.LogRecord], bool]:
    def mask(record: logging.LogRecord) -> bool:
        record.msg, record.args = _without(url, record.getMessage()), ()
        return True

    return mask


def _without(url: str, text: str) -> str:
    """Any part of a URL may be its token."""
    parts = re.split(r"[/:@?&=,]", url.partition("://")[2])
    spellings = {it for part in parts for it in (part, unquote(part))}
    for part in sorted(spellings, key=len, reverse=True):
        if len(part) >= _SHORTEST_SECRET:
            text = re.sub(re.escape(part), MASK, text, flags=re.IGNORECASE)
    return redact(text)
