"""Files on a web server, which can only be read."""

from __future__ import annotations

import asyncio
import contextlib
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urlsplit, urlunsplit

from hubdesc.errors import HubDescError, NotFoundError
from hubdesc.store.remote.transfers import BY_DATE, PIECE, Reply, UrlReader, range_header, require

# A download may take any time, as long as something comes.
SILENCE_SECONDS = 60.0
_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")
_AS_TYPED = "!#$%&'()*+,/:;=?@[]~"  # a signature holds only for the very bytes that were signed


class WebFiles(UrlReader):
    def is_top(self) -> bool:
        return not urlsplit(self.url).path.strip("/")

    def _address(self, path: str) -> Any:
        import yarl

        parts = urlsplit(self.url)
        place = re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", quote(parts.path, _AS_TYPED))
        if path:
            place = f"{place.rstrip('/')}/{quote(path)}"
        site = str(yarl.URL(f"{parts.scheme}://{parts.netloc}")).rstrip("/")
        return yarl.URL(site + urlunsplit(("", "", place, quote(parts.query, _AS_TYPED), "")), encoded=True)

    def _client(self) -> tuple[Any, list[Any]]:
        """The client, and the steps that each request goes through, also after a redirect."""
        import aiohttp
        import fsspec

        require(aiohttp, (3, 12), "cannot keep a token with its server")
        settings = {
            "trust_env": True,  # HTTP_PROXY and its kin, and .netrc
            "requote_redirect_url": False,
            "timeout": aiohttp.ClientTimeout(sock_connect=SILENCE_SECONDS, sock_read=SILENCE_SECONDS),
            **fsspec.config.conf.get("http", {}).get("client_kwargs", {}),
            **self.options.get("client_kwargs", {}),
        }
        given = settings.pop("headers", None)
        client = fsspec.filesystem("http", **{**self.options, "client_kwargs": settings})
        home = self._address("").origin()

        async def add_headers(request: Any, send: Any) -> Any:
            """Any of the user's headers may hold a token. Added here, it also wins over a .netrc."""
            if _site(request.url) in (_site(home), _site(home.with_scheme("https"))):
                request.headers.update(given or {})
                request.headers.update(client.kwargs.get("headers") or {})
            request.headers["Accept-Encoding"] = "identity"
            return await send(request)

        return client, [add_headers, *settings.get("middlewares", ())]

    @contextlib.contextmanager
    def _get(self, path: str, start: int, end: int | None, version: str | None) -> Iterator[Reply]:
        from fsspec.asyn import sync

        client, steps = self._client()

        async def request(is_ranged: bool) -> Any:
            headers = range_header(start, end) if is_ranged else {}
            headers |= {"If-Range": version.removeprefix(BY_DATE)} if is_ranged and version else {}
            session = await client.set_session()
            arguments = {**client.kwargs, "headers": headers, "middlewares": steps}
            response = await session.get(self._address(path), **arguments)
            # A part of what is compressed on the way cannot be unpacked.
            if is_ranged and (response.status == 416 or (response.status == 206 and _is_encoded(response))):
                response.close()
                return await request(is_ranged=False)
            if response.status in (404, 410):
                response.close()
                raise NotFoundError(f"not found: {response.status}")
            response.raise_for_status()
            return response

        response = sync(client.loop, request, start > 0 or end is not None)
        try:
            pieces = iter(lambda: sync(client.loop, _next_piece, response.content), b"")
            if _is_encoded(response):  # its length is that of other bytes
                yield Reply(pieces, 0)
            elif response.status != 206:
                yield Reply(pieces, 0, response.content_length, _version(response))
            elif (part := _RANGE.fullmatch(response.headers.get("Content-Range", ""))) and int(
                part[1]
            ) <= start:
                yield Reply(pieces, int(part[1]), int(part[2]), _version(response), is_part=True)
            else:
                raise ValueError("the server sent another part of the file than was asked for")
        finally:
            client.loop.call_soon_threadsafe(response.release)

    def _passes(self, error: BaseException) -> bool:
        import aiohttp

        broken = aiohttp.ClientConnectionError | aiohttp.ClientPayloadError | asyncio.TimeoutError
        is_lasting = isinstance(error, aiohttp.ClientSSLError | HubDescError)
        return not is_lasting and (isinstance(error, broken) or super()._passes(error))


async def _next_piece(body: Any) -> bytes:
    """aiohttp raises a fault ahead of the bytes that came before it, and a resumed download needs those."""
    try:
        return bytes(await body.read(PIECE))
    except Exception as error:
        body.set_exception(None)
        rest = bytes(body.read_nowait())
        body.set_exception(error)
        if not rest:
            raise
        return rest


def _is_encoded(response: Any) -> bool:
    return response.headers.get("Content-Encoding", "").lower() not in ("", "identity")


def _site(url: Any) -> tuple[str, str, int]:
    return url.scheme, url.host, url.port


def _version(response: Any) -> str | None:
    """What `If-Range` takes."""
    tag, date = response.headers.get("ETag"), response.headers.get("Last-Modified")
    version: str | None = tag if tag and not tag.startswith("W/") else date and BY_DATE + date
    return version
