"""Posting JSON straight to one URL."""

import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from importlib import import_module
from typing import Any

import orjson

from evalrail.errors import InputError
from evalrail.models.failure import Failure, Kind, from_status

# pyreqwest bundles mimalloc 3.3, which crashes the process once the thread that loaded it has
# ended. This thread lasts.
_importer = ThreadPoolExecutor(1, "evalrail-pyreqwest")
_importer.submit(import_module, "pyreqwest").result()

from pyreqwest.client import Client, ClientBuilder  # noqa: E402
from pyreqwest.exceptions import DetailedPyreqwestError  # noqa: E402
from pyreqwest.http import HeaderMap, Url  # noqa: E402


class Poster:
    """The sending is done on a native thread, which leaves the event loop a fifth of the work."""

    def __init__(self, label: str, url: str, headers: Mapping[str, str], timeout: float) -> None:
        self._timeout = min(timeout, timedelta.max.days)
        self._client: Client | None = None
        self._headers = HeaderMap({"Content-Type": "application/json", "User-Agent": "evalrail"})
        try:
            self._url = Url(url)
            self._headers.update(headers)
        except ValueError as error:
            # What follows the colon may be a secret.
            cause = str(error).partition(":")[0].lower()
            raise InputError(f"{label}: its URL or a header cannot be sent ({cause}).") from None

    async def post(self, body: str) -> str:
        """Return the body of a successful response. Raises Failure."""
        try:
            client = self._client or self._open()
            answer = await client.post(self._url).body_text(body).build().send()
            text = str(await answer.bytes(), errors="replace")
        except DetailedPyreqwestError as error:
            place = f"{self._url.host_str}:{self._url.port_or_known_default}"
            # The innermost cause is the telling one, and unlike the outermost it holds no URL.
            *_, cause = error.message, *(c["message"] for c in (error.details["causes"] or [])[1:])
            raise Failure(Kind.TRANSIENT, f"{place} cannot be reached ({cause})") from None
        if answer.status >= 300:
            raise from_status(answer.status, text, answer.headers)
        return text

    async def close(self) -> None:
        if self._client:
            await self._client.close()
            self._client = None

    def _open(self) -> Client:
        self._client = (
            ClientBuilder()
            .default_headers(self._headers)
            # Following a redirect could hand the headers to another host.
            .follow_redirects(False)
            .connect_timeout(timedelta(seconds=10))
            # A cancelled request stays open. This hangs up, so that the model stops working on it.
            .timeout(timedelta(seconds=self._timeout + 0.1))
            .build()
        )
        return self._client


def parse_json(text: str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        try:
            # Unlike orjson, this takes a lone surrogate, which a reply cut mid-character can hold.
            return json.loads(text)
        except (ValueError, RecursionError):
            raise Failure(Kind.TRANSIENT, "the response is not JSON", text) from None
