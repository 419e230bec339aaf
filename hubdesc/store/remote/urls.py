"""Which client serves a URL, and the folder around it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

from hubdesc.errors import UnsupportedError
from hubdesc.store.remote.files import RemoteFiles
from hubdesc.store.remote.hub import HubFiles
from hubdesc.store.remote.s3 import S3Files
from hubdesc.store.remote.transfers import UrlReader
from hubdesc.store.remote.web import WebFiles


def is_web(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def reader_for(url: str, options: Mapping[str, Any]) -> UrlReader:
    return WebFiles(url, options) if is_web(url) else store_for(url, options)


def store_for(url: str, options: Mapping[str, Any]) -> RemoteFiles:
    if is_web(url):
        raise UnsupportedError("a web server cannot be written to", hint="Save to the store behind it.")
    store = RemoteFiles(url, options)
    package = store.client_package()
    if package == "s3fs":
        return S3Files(url, options)
    if package == "huggingface_hub" and not url.startswith("hf://buckets/"):
        return HubFiles(url, options)
    return store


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
