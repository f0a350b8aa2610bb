"""Posting JSON straight to one URL."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
import orjson
from multidict import CIMultiDict
from yarl import URL

from evalrail.models.failure import Failure, Kind, from_status


class Poster:
    def __init__(self, url: URL, headers: Mapping[str, str]) -> None:
        self._url = url
        self._headers = CIMultiDict({"Content-Type": "application/json"})
        self._headers.update(headers)
        self._session: aiohttp.ClientSession | None = None

    async def post(self, body: str) -> str:
        """Return the body of a successful response. Raises Failure."""
        session = self._session or self._open()
        try:
            # Following a redirect could hand the headers to another host.
            async with session.post(self._url, data=body.encode(), allow_redirects=False) as answer:
                text = (await answer.read()).decode(errors="replace")
        except (aiohttp.ClientError, OSError) as error:
            place = f"{self._url.host}:{self._url.port}"
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise Failure(Kind.TRANSIENT, f"{place} cannot be reached ({cause})") from None
        if answer.status >= 300:
            raise from_status(answer.status, text, answer.headers)
        return text

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    def _open(self) -> aiohttp.ClientSession:
        # aiohttp's trust_env would look the proxy up again for every request.
        direct = proxy_bypass(f"{self._url.host}:{self._url.port}")
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers=self._headers,
            proxy=None if direct else getproxies().get(self._url.scheme),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
        )
        return self._session


def parse_json(text: str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        try:
            # Unlike orjson, this takes a lone surrogate, which a reply cut mid-character can hold.
            return json.loads(text)
        except (ValueError, RecursionError):
            raise Failure(Kind.TRANSIENT, "the response is not JSON", text) from None
