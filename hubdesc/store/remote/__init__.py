"""One client for each kind of store, and what they share. Imported when a URL is met."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from hubdesc.errors import UnsupportedError
from hubdesc.store.remote.clients import FsspecStore
from hubdesc.store.remote.files import RemoteFiles
from hubdesc.store.remote.hub import HubFiles
from hubdesc.store.remote.s3 import S3Files
from hubdesc.store.remote.transfers import UrlReader, unsupported
from hubdesc.store.remote.web import WebFiles
from hubdesc.store.urls import is_web


def reader_for(url: str, options: Mapping[str, Any]) -> UrlReader:
    return WebFiles(url, options) if is_web(url) else store_for(url, options)


def store_for(url: str, options: Mapping[str, Any]) -> FsspecStore:
    """The client is chosen by the package that serves the URL's protocol. This connects to nothing."""
    if is_web(url):
        raise UnsupportedError(
            "a web server cannot be written to", hint="Save to the folder or bucket that it serves."
        )
    try:
        import fsspec

        package = fsspec.get_filesystem_class(url.partition(":")[0]).__module__.partition(".")[0]
    except (ImportError, ValueError) as error:
        raise unsupported(url, str(error)) from error
    if package == "s3fs":
        return S3Files(url, options)
    if package == "huggingface_hub" and not url.startswith("hf://buckets/"):
        return HubFiles(url, options)
    return RemoteFiles(url, options)
