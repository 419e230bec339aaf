"""The parts of a URL, and what of it a message may show."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote, unquote

_HIDDEN = "***"
# A password may hold "/" and "@" as typed. Digits alone after the colon are a port.
_PASSWORD = re.compile(r"(://[^/:@\[\s]*:)(?!\d*(?:[/?]|$))([^\s/?]*|[^\s@]*)(?=@)")
_WEB_USER = re.compile(r"(?i)(https?://)([^/:@?\s]+)(?=@)")  # by itself it is a token
_QUERY_IN_TEXT = re.compile(r"(://[^\s?'\"]*)\?[^\s'\"]*")
_SECRET_OPTION = re.compile(r"(?i)key|secret|token|pass|auth|credential|cookie|connection_string|headers")
_SHORTEST_SECRET = 4  # hiding every "1" would garble the message


def is_web(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def split(url: str) -> tuple[str, str]:
    """The URL of the folder around it, with the same query, and its name there."""
    place, query = _without_query(url)
    name = place.rstrip("/").rpartition("/")[2]
    return place.rstrip("/").removesuffix(name) + query, unquote(name) if is_web(url) else name


def join(url: str, name: str) -> str:
    place, query = _without_query(url)
    return place + "/" * (not place.endswith("/")) + (quote(name) if is_web(url) else name) + query


def _without_query(url: str) -> tuple[str, str]:
    """In a store, "#" is a letter of a name, and so is "?" unless a setting follows."""
    start = re.search(r"[?#]" if is_web(url) else r"\?\w+=", url)
    return (url[: start.start()], url[start.start() :]) if start else (url, "")


def redacted(url: str) -> str:
    """The URL without its password and its query."""
    return _without_passwords(url).partition("?")[0]


def scrubbed(text: str, url: str, options: Mapping[str, object]) -> str:
    """What a store's client said about a URL, without the secrets that it was given or sent to."""
    text = _QUERY_IN_TEXT.sub(r"\1", _without_passwords(text))
    given = [match[2] for pattern in (_PASSWORD, _WEB_USER) for match in pattern.finditer(url)]
    given += [field.partition("=")[2] or field for field in url.partition("?")[2].split("&")]
    secrets = {*given, *map(unquote, given), *_secrets_in(options, is_secret=False)}
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, _HIDDEN)
    return text


def _without_passwords(text: str) -> str:
    return _WEB_USER.sub(rf"\1{_HIDDEN}", _PASSWORD.sub(rf"\1{_HIDDEN}", text))


def _secrets_in(value: object, is_secret: bool) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _secrets_in(item, is_secret or bool(_SECRET_OPTION.search(str(name))))
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _secrets_in(item, is_secret)
    elif isinstance(value, str) and is_secret:
        yield from (value, value.strip().rpartition(" ")[2])  # "Bearer TOKEN"
