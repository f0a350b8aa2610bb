"""Keeping credentials out of everything that is stored or shown."""

import base64
import json
import os
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import polars as pl

from evalrail.errors import MissingKeyError
from evalrail.models.spec import Endpoint
from evalrail.schemas.settings import Sourced

REDACTED = "[redacted]"

# A shorter value, such as the key "x" of a local server, would match innocent text.
SHORTEST = 6
# A reply's own text is scrubbed only of values too long to be part of a right answer.
SHORTEST_IN_TEXT = 20

_SECRET_PARAM = re.compile(
    r"(?i)(^|[_-])(api_?key|secret|password|credentials?|(access|session|auth|ad|api)_?(key|token))"
    r"|^(key|token|authorization)$"
)
# Only a name's end counts: X-Portkey-Provider and max_tokens change the reply.
_SECRET_ON_THE_WIRE = re.compile(
    "(?i)(key|token|secret|auth(orization)?|pass(word)?|sig(nature)?|^code|cookie|credentials?)$"
)
_SECRET_VARIABLE = re.compile("(?i)(KEY|TOKEN|SECRET|PASSWORD)$")
_URL_USER = re.compile(r"(?<=://)[^/\s]+(?=@)")
_URL_QUERY = re.compile(r"(://[^?\s]+\?)\S+")
_PLAIN_HEADERS = ("content-type", "accept")


def missing_key(label: str, variable: str) -> MissingKeyError:
    mend = "Export it, or put it in a .env file beside the suite."
    return MissingKeyError(f"{label}: {variable} is not set. {mend}")


def is_secret_param(name: str) -> bool:
    return bool(_SECRET_PARAM.search(name)) or name in ("headers", "extra_headers")


def redact(value: Any, secret: bool = False) -> Any:
    """Copy settings without header values, credentials, or any URL's user and query."""
    if isinstance(value, dict):
        return {k: redact(v, secret or is_secret_param(str(k))) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [redact(item, secret) for item in value]
    if secret:
        return value if re.fullmatch(r"(\w{1,6} )?\$\{\w+\}", str(value)) else REDACTED
    if isinstance(value, str):
        return _URL_QUERY.sub(rf"\1{REDACTED}", _URL_USER.sub(REDACTED, value))
    return value


def without_credentials(url: str | None, headers: dict[str, str]) -> list[Any]:
    """Return the parts of an address that can change a reply, for hashing."""
    parts = urlsplit(url or "")
    pairs = sorted([*parse_qsl(parts.query), *headers.items()])
    kept = [pair for pair in pairs if not _SECRET_ON_THE_WIRE.search(pair[0])]
    return [parts.scheme, parts.hostname, parts.port, parts.path.rstrip("/"), kept]


class Scrubber:
    """Replaces an endpoint's secrets, in any spelling that a server is likely to echo."""

    def __init__(self, endpoint: Endpoint) -> None:
        found = {s for secret in _secrets(endpoint) for s in _spellings(secret.strip())}
        self._secrets = sorted((s for s in found if len(s) >= SHORTEST), key=len, reverse=True)

    def text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, REDACTED)
        return text

    def column(self, name: str, shortest: int = SHORTEST) -> pl.Expr:
        """Scrub a column or, with no name, the items of a list."""
        secrets = [secret for secret in self._secrets if len(secret) >= shortest]
        texts = pl.col(name) if name else pl.element()
        return texts.str.replace_many(secrets, [REDACTED], leftmost=True) if secrets else texts


def _secrets(endpoint: Endpoint) -> Iterator[str]:
    for name, value in os.environ.items():
        # The length keeps a development password such as "postgres" from marring ordinary text.
        if name == endpoint.api_key_env or (_SECRET_VARIABLE.search(name) and len(value) >= 12):
            yield value
    http = endpoint.http
    headers = [endpoint.headers, http.headers if http else {}]
    yield from _hidden([endpoint.params, {"headers": headers}])
    yield from _hidden(http and http.body, variables=True)
    for url in filter(None, (endpoint.api_base, http.url if http else None)):
        parts = urlsplit(url)
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        if user or password:
            yield from (user, password, base64.b64encode(f"{user}:{password}".encode()).decode())
        yield from (parts.query, *(value for _, value in parse_qsl(parts.query)))


def _hidden(value: Any, secret: bool = False, variables: bool = False) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            if str(name).lower() not in _PLAIN_HEADERS:
                yield from _hidden(item, secret or is_secret_param(str(name)), variables)
    elif isinstance(value, list):
        for item in value:
            yield from _hidden(item, secret, variables)
    elif secret:
        yield from (str(value), str(value).rpartition(" ")[2])
    elif variables and isinstance(value, Sourced):
        yield from value.variables


def _spellings(secret: str) -> set[str]:
    escaped = json.dumps(secret)[1:-1]
    return {secret, escaped, escaped.replace("/", "\\/"), quote(secret, safe="")}
