"""JSON text, and the hashes that name things by their content."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import orjson
from pydantic_core import to_jsonable_python


def _plain(value: Any) -> Any:
    return float(value) if isinstance(value, float) else to_jsonable_python(value, fallback=str)


def to_json(value: Any) -> str:
    try:
        return orjson.dumps(value, _plain, orjson.OPT_NON_STR_KEYS).decode()
    except TypeError:
        # orjson refuses integers past 64 bits and lone surrogates. Both occur in real data.
        return json.dumps(value, default=_plain, separators=(",", ":"))


def digest(*parts: Any) -> str:
    """Return a hash of values that JSON can hold. The order of a mapping's keys is ignored."""
    return digests([json.dumps(parts, default=_plain, sort_keys=True)])[0]


def digest_bytes(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def digests(texts: Iterable[str]) -> list[str]:
    return [digest_bytes(text.encode()) for text in texts]
