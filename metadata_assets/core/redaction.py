"""Keeps passwords and tokens out of everything we print or store.

Secrets are remembered where they are read, and masked in free text where it leaves the process.
`remember` registers a secret, and `redact` masks a text.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, quote_plus, unquote

MASK = "***"

_SECRET_KEY = re.compile(
    r"pass(word|wd|phrase)|pwd|secret|token(?![_.](endpoint|file))|credential|authorization|cookie"
    r"|jaas|user\.info|key\.pem|oauthbearer\.config|connection[-_]string"
    r"|(api|access|private|account|consumer|deploy|ssh|keystore)[-_.]?key"
    r"|(^|[-_.])(pat|pass|creds|auth|headers|provided_configs)$|^__DATAHUB_TO_FILE_",
    re.IGNORECASE,
)
# These are hidden in a recipe, as the official client hides them. Their values are often plain
# names, as in `partition_key: day`, so only a long key is masked in messages too.
_SOME_KEY = re.compile(r".*[-_.]key([-_]id)?")
_LONG_KEY_LENGTH = 16
_MAY_HOLD_SECRET = re.compile(rf"notify|options|sqlalchemy_uri|{_SOME_KEY.pattern}")
# In a block of credentials, these say only what kind they are.
_DESCRIPTIVE_KEYS = ("type", "provider", "project_id")
# The password runs to the last "@", since people paste them into URLs unescaped.
_URL_PASSWORD = re.compile(r"(://[^\s/:]{0,256}:)(?!\d+(?:[/?\s]|$))(\S{1,1024})(@)")
# Git hosts and package indexes take a token in place of the user's name.
_URL_TOKEN = re.compile(r"(https?://)([\w.~%-]{20,1024})(@)")
_PARAMETER = (
    r"(?:pass(?:word|wd|phrase)|pwd|secret|token|signature|(?<=[?&])sig"
    r"|(?:api|access|account|private|secret)[-_.]?key)"
)
# ODBC puts a value in braces, and others put it in quotes.
_VALUE = r"""(\{(?:[^}\n]|\}\}){1,1024}\}|"[^"\n]{1,1024}"|'[^'\n]{1,1024}'|[^\s&;,]+)()"""
_PASSWORD_PARAMETER = re.compile(rf"({_PARAMETER}=){_VALUE}", re.IGNORECASE)
_SPACED_PARAMETER = re.compile(rf"({_PARAMETER}(?: +=(?!=) *|= +)){_VALUE}", re.IGNORECASE)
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
# A variable with such a value is a switch, a port or a size. Masking it would garble our figures.
_PLAIN_SETTING = re.compile(r".{0,2}|\d{1,5}|true|false|yes|none|null", re.IGNORECASE)


class _Known(NamedTuple):
    pattern: re.Pattern[str]
    """Finds the value. What its group 1 matches is kept."""
    mask: str

    def masked_in(self, text: str) -> str:
        return self.pattern.sub(lambda found: found[0] if found.lastindex else self.mask, text)


_known: dict[str, _Known] = {}
"""An entry for each spelling of each remembered value."""
_names: set[str] = set()


def is_secret_key(key: object) -> bool:
    return bool(_SECRET_KEY.search(str(key)))


def remember(secret: str) -> None:
    """Masks this value from now on, also as it looks in a URL, in JSON and in a repr."""
    for text in _spellings(secret):
        if text not in _known or _known[text].mask != MASK:
            _known[text] = _Known(_pattern_for(text), MASK)


def remember_variable(name: str, value: str) -> None:
    """Any variable may hold a secret, so its value is shown as `${NAME}` from now on.

    It stays in a URN, which is published anyway, unless the name says that it is a secret.
    """
    if is_secret_key(name):
        remember(value)
    elif not _PLAIN_SETTING.fullmatch(value.strip()):
        for text in _spellings(value) - _known.keys():
            if not any(text in public for public in _names.copy()):
                _known[text] = _Known(_pattern_for(text, kept_in_urns=True), f"${{{name}}}")


def remember_name(name: str) -> None:
    """Every screen has to show a pipeline's name, so no plain variable masks a part of it."""
    _names.add(name)
    for text, known in _known.copy().items():
        if known.mask != MASK and text in name:
            _known.pop(text, None)


def _spellings(secret: str) -> set[str]:
    # A child process's output is redacted by the line, and a key has many.
    lines = (line.strip() for line in secret.splitlines())
    found = set[str]()
    for text in (secret, secret.strip(), *(it for it in lines if len(it) >= _SHORT_SECRET_LENGTH)):
        found |= {text, unquote(text), json.dumps(text)[1:-1], repr(text)[1:-1]}
        raw = text.encode(errors="replace")
        found |= {quote(raw), quote(raw, safe=""), quote_plus(raw)}
        found.add(
            re.sub("[:@/]", lambda sign: quote(sign[0], safe=""), text)
        )  # As SQLAlchemy does.
    return {text for text in found if text.strip()}


def _pattern_for(secret: str, *, kept_in_urns: bool = False) -> re.Pattern[str]:
    text = value = re.escape(secret)
    if len(secret) < _SHORT_SECRET_LENGTH:
        value = rf"{_WORD_START}{text}(?![A-Za-z0-9])"
    if not _ORDINARY_WORD.fullmatch(secret):
        return re.compile(rf"({_URN})|{value}" if kept_in_urns else value)
    # Before an "@" it is part of a login, as in user/password@host.
    in_a_name = rf"{_NAME_BEFORE}{text}(?!@)|{text}{_NAME_AFTER}"
    return re.compile(rf"({_URN}|{_OUR_PHRASES}|{in_a_name})|{value}")


def forget_all() -> None:
    """Stops masking the secrets that were remembered so far."""
    _known.clear()
    _names.clear()


def remember_all(settings: Any, secret: bool = False) -> None:
    """Remembers the secrets in nested settings, found by their keys or their place in a URL."""
    if isinstance(settings, Mapping):
        for key, value in settings.items():
            is_long = isinstance(value, str) and len(value) >= _LONG_KEY_LENGTH
            is_key = is_long and bool(_SOME_KEY.fullmatch(str(key)))
            remember_all(value, is_key or _holds_secret(key, value, secret))
    elif isinstance(settings, list):
        for item in settings:
            remember_all(item, secret)
    elif secret and _is_text_or_number(settings):
        remember(str(settings))
        # Servers echo the credential of "Bearer x" or "user:x" without its prefix.
        if credential := re.fullmatch(r"(?:Bearer |Basic |[\w.-]+:)(.+)", str(settings)):
            remember(credential[1])
    elif isinstance(settings, str):
        for form in (DATABASE_LOGIN, _URL_PASSWORD, _URL_TOKEN):
            for match in form.finditer(settings):
                remember(match[2])
        for form in (_PASSWORD_PARAMETER, _SPACED_PARAMETER):
            for match in form.finditer(settings):
                remember(match[2])
                if match[2][0] + match[2][-1] in ("{}", "''", '""'):
                    remember(match[2][1:-1].replace("}}", "}"))


def redact(text: str, *, only_secrets: bool = False) -> str:
    """`only_secrets` leaves the values of plain variables, for a path that a program will open."""
    # Longest first, so that a secret inside another does not leave the rest showing.
    for secret in sorted(known := _known.copy(), key=len, reverse=True):
        if secret in text and (known[secret].mask == MASK or not only_secrets):
            text = known[secret].masked_in(text)
    return _mask_by_form(text) if "=" in text or "@" in text else text


def redact_all(document: Any) -> Any:
    """Returns a copy of JSON values with their secrets masked. An iterator stays lazy."""
    if isinstance(document, Mapping):
        return {
            key: MASK if isinstance(value, str) and is_secret_key(key) else redact_all(value)
            for key, value in document.items()
        }
    if isinstance(document, list | tuple):
        return [redact_all(item) for item in document]
    if isinstance(document, Iterator):
        return map(redact_all, document)
    return redact(document) if isinstance(document, str) else document


def _mask_by_form(text: str) -> str:
    return _SPACED_PARAMETER.sub(rf"\1{MASK}", mask_credentials(text))


def mask_credentials(text: str) -> str:
    """Masks the passwords in URLs and connection strings, whether or not they were remembered.

    It leaves `token = x`, so it suits SQL that is yet to be parsed.
    """
    for form in (_URL_PASSWORD, _URL_TOKEN, _PASSWORD_PARAMETER):
        text = form.sub(rf"\1{MASK}\3", text)
    return text


def redact_settings(settings: Any, secret: bool = False) -> Any:
    """Returns a copy of nested settings with the secret values masked."""
    if isinstance(settings, Mapping):
        return {
            key: MASK
            if _MAY_HOLD_SECRET.fullmatch(str(key))
            else redact_settings(value, _holds_secret(key, value, secret))
            for key, value in settings.items()
        }
    if isinstance(settings, list):
        return [redact_settings(item, secret) for item in settings]
    if secret and _is_text_or_number(settings):
        return MASK
    if isinstance(settings, str):
        text = _mask_by_form(DATABASE_LOGIN.sub(rf"\1{MASK}\3", settings))
        return _WEB_QUERY.sub(rf"\1{MASK}", text)
    return settings


def _holds_secret(key: object, value: object, inside_secret: bool) -> bool:
    if inside_secret:
        return key not in _DESCRIPTIVE_KEYS
    # These blocks hold a method with its settings, or a filter. Their own keys tell what is secret.
    is_settings = isinstance(value, Mapping) and re.search(r"auth$|_pattern$", str(key))
    return is_secret_key(key) and not is_settings


def _is_text_or_number(value: object) -> bool:
    return isinstance(value, str | int | float) and not isinstance(value, bool)
