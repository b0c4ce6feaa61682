"""Keeps passwords and tokens out of everything we print or store.

Secrets are remembered where they are read, and masked in free text where it leaves the process.
"""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, quote_plus, unquote

MASK = "***"

_SECRET_KEY = re.compile(
    r"pass(word|wd|phrase)|pwd|secret|token(?![_.](endpoint|file))|credential|authorization|cookie"
    r"|jaas|user\.info|key\.pem|oauthbearer\.config|connection[-_]string"
    r"|(api|access|private|account|consumer|deploy|ssh)[-_.]?key",
    re.IGNORECASE,
)
# The password runs to the last "@", since people paste them into URLs unescaped.
_URL_PASSWORD = re.compile(r"(://[^\s/:]{0,256}:)(?!\d+(?:[/?\s]|$))(\S{1,1024})(@)")
# Git hosts and package indexes take a token in place of the user's name.
_URL_TOKEN = re.compile(r"(https?://)([\w.~%-]{20,1024})(@)")
_PASSWORD_PARAMETER = re.compile(r"((?:password|pwd|secret|token)=)([^\s&;,]+)()", re.IGNORECASE)
# In a value that is one database address, the password may hold any character. It ends at the
# first "@" that is followed by nothing but a host, a database and options.
_AFTER_HOST = r"(?:/[^@?]*)?(?:\?[\w.-]+=.*)?\Z"
DATABASE_LOGIN = re.compile(
    r"\A(\s*(?:mysql|mariadb|postgres)[\w+]*://"
    rf"(?!(?:[^:/]*@)?(?:\[[^]]*\]|[^:/@]*)(?::\d+)?{_AFTER_HOST})[^:/]*:)"
    rf"(.*?)(@[^@/?]*{_AFTER_HOST})",
    re.DOTALL,
)
# A signed address has its credential in the query, under a name that each store chooses.
_WEB_QUERY = re.compile(r"\A(\s*https?://[^?]*\?).+", re.IGNORECASE | re.DOTALL)
# A shorter secret is masked only as a whole word, since "a" occurs in every message.
_SHORT_SECRET_LENGTH = 8
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-Fa-f]{2}))"
# A secret such as "datahub" or "postgres" is also part of names. Masking it there would garble the
# message, and would tell the reader what the secret is.
_ORDINARY_WORD = re.compile(r"[A-Za-z]{1,12}")
_URN = r"urn:li:[^\s'\"`]+"
# The phrases in which our own messages name a key, a type or a command.
_OUR_PHRASES = (
    r"Did you mean `[\w.-]+`\?|Choose from: [\w.*-]+(?:, [\w.*-]+)*"
    r"|the source `\w+`|`\w+` source|`datahub (?:ingest|lite)"
)
_NAME_BEFORE = r"(?:(?<=\w[-_+])|(?<=[./]))"
_NAME_AFTER = r"(?=[A-Za-z_/]|[-+.]\w|://|:\d)"

_known: dict[str, re.Pattern[str]] = {}
"""For each spelling of a secret, the pattern that finds it. What its group 1 matches is kept."""


def is_secret_key(key: object) -> bool:
    return bool(_SECRET_KEY.search(str(key)))


def remember(secret: str) -> None:
    """Masks this value from now on, also as it looks in a URL, in JSON and in a repr."""
    spellings = {
        secret,
        secret.strip(),
        unquote(secret),
        quote(secret, safe=""),
        quote_plus(secret),
        # A child process's output is redacted by the line, and a key has many.
        *(line.strip() for line in secret.splitlines() if len(line) >= 16),
    }
    for text in spellings | {json.dumps(secret)[1:-1], repr(secret)[1:-1]}:
        if text.strip() and text not in _known:
            _known[text] = _pattern_for(text)


def _pattern_for(secret: str) -> re.Pattern[str]:
    text = value = re.escape(secret)
    if len(secret) < _SHORT_SECRET_LENGTH:
        value = rf"{_WORD_START}{text}(?![A-Za-z0-9])"
    if not _ORDINARY_WORD.fullmatch(secret):
        return re.compile(value)
    # Before an "@" it is part of a login, as in user/password@host.
    in_a_name = rf"{_NAME_BEFORE}{text}(?!@)|{text}{_NAME_AFTER}"
    return re.compile(rf"({_URN}|{_OUR_PHRASES}|{in_a_name})|{value}")


def forget_all() -> None:
    """Stops masking the secrets that were remembered so far."""
    _known.clear()


def remember_all(settings: Any, secret: bool = False) -> None:
    """Remembers the secrets in nested settings, found by their keys or their place in a URL."""
    if isinstance(settings, Mapping):
        for key, value in settings.items():
            remember_all(value, _holds_secret(key, value, secret))
    elif isinstance(settings, list):
        for item in settings:
            remember_all(item, secret)
    elif secret and _is_text_or_number(settings):
        remember(str(settings))
        # Servers echo the credential of "Bearer x" or "user:x" without its prefix.
        if credential := re.fullmatch(r"(?:Bearer |Basic |[\w.-]+:)(.+)", str(settings)):
            remember(credential[1])
    elif isinstance(settings, str):
        for form in (DATABASE_LOGIN, _URL_PASSWORD, _URL_TOKEN, _PASSWORD_PARAMETER):
            for match in form.finditer(settings):
                remember(match[2])


def redact(text: str) -> str:
    # Longest first, so that a secret inside another does not leave the rest showing.
    for secret in sorted(_known.copy(), key=len, reverse=True):
        if secret in text:
            text = _known[secret].sub(lambda found: found[0] if found.lastindex else MASK, text)
    return mask_credentials(text)


def mask_credentials(text: str) -> str:
    """Masks the passwords in URLs and connection strings, whether or not they were remembered."""
    for form in (_URL_PASSWORD, _URL_TOKEN, _PASSWORD_PARAMETER):
        text = form.sub(rf"\1{MASK}\3", text)
    return text


def redact_settings(settings: Any, secret: bool = False) -> Any:
    """Returns a copy of nested settings with the secret values masked."""
    if isinstance(settings, Mapping):
        return {
            key: redact_settings(value, _holds_secret(key, value, secret))
            for key, value in settings.items()
        }
    if isinstance(settings, list):
        return [redact_settings(item, secret) for item in settings]
    if secret and _is_text_or_number(settings):
        return MASK
    if isinstance(settings, str):
        text = mask_credentials(DATABASE_LOGIN.sub(rf"\1{MASK}\3", settings))
        return _WEB_QUERY.sub(rf"\1{MASK}", text)
    return settings


def _holds_secret(key: object, value: object, inside_secret: bool) -> bool:
    # A header or an inline file can hold a credential under any name.
    any_name = key in ("extra_headers", "http_headers") or str(key).startswith("__DATAHUB_TO_FILE_")
    return inside_secret or any_name or (is_secret_key(key) and not isinstance(value, Mapping))


def _is_text_or_number(value: object) -> bool:
    return isinstance(value, str | int | float) and not isinstance(value, bool)
