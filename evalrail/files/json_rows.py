"""The rows of JSON and JSON Lines files. Either name is often given to the other's content."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import IO, Any

from evalrail.errors import InputError
from evalrail.files import limits
from evalrail.files.documents import NOT_A_ROW, wrapper_keys
from evalrail.files.problems import mend, quoted, refuse
from evalrail.files.source import Rows, Source
from evalrail.schemas.settings import Written

_SLIPS = {
    r"^\s*(#|//|/\*)|[,{\[]\s*(//|/\*)": "Remove the comment: JSON has none.",
    r",\s*[\]}]|^\s*\{.*\},\s*$|^\s*[\]}]": "Remove the comma after the last item.",
    r"(^|[{,:])\s*'": "Use double quotes.",
    r":\s*(True|False|None)\b": "Write true, false and null in lower case.",
    "": "Check the quotes and commas, and that the file is complete.",
}
_SPACE = re.compile(r"[\s\ufeff]*")
_PUNCTUATION = re.compile(r"\s*[,:]?\s*")


def _mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        twice = next(key for key, _ in pairs if mapping.pop(key, pairs) is pairs)
        raise KeyError(twice)
    return mapping


_skim = json.JSONDecoder(strict=False).raw_decode
_read = json.JSONDecoder(
    object_pairs_hook=_mapping,
    parse_float=Written,
    # Python and pandas write NaN for a missing value.
    parse_constant=lambda name: None if name == "NaN" else name,
    strict=False,
).raw_decode
_FAULTS = (ValueError, KeyError, RecursionError)


def parse_json(text: str) -> Any:
    """Return the value that a text holds, or raise ValueError with what is wrong."""
    text = text.strip().lstrip("\ufeff")
    try:
        value, end = _read(text)
        if end < len(text):
            raise json.JSONDecodeError("Extra data", text, end)
    except _FAULTS as error:
        raise ValueError(_explain(error)) from None
    if _too_deep(value, text):
        raise ValueError(limits.TOO_DEEP)
    return value


def json_lines(text: IO[str], source: Source) -> Rows:
    opening = [line.strip() for line in islice(filter(str.strip, text), 1)]
    text.seek(0)
    if source.under or any(line == "{" or line.startswith("[") for line in opening):
        yield from json_document(text, source)
        return
    problems = []
    for line, record in enumerate(text, 1):
        try:
            row, end = _read(record)
            plain = record[end:] == "\n" and type(row) is dict
        except _FAULTS:
            plain = False
        if not plain or (end > 2 * limits.DEPTH and _too_deep(row, record)):
            if _SPACE.fullmatch(record):
                continue
            try:
                if not isinstance(row := parse_json(record), dict):
                    raise ValueError(NOT_A_ROW)
            except ValueError as error:
                problems.append(f"{source.name}, line {line}: {error}")
                continue
        yield line, row
    refuse(problems)


def json_document(stream: IO[str], source: Source) -> Rows:
    text = stream.read()
    line, counted, start = 1, 0, _skip(_SPACE, text, 0)
    try:
        for start in row_starts(text, source):
            line, counted = line + text.count("\n", counted, start), start
            row, end = _read(text, start)
            if not isinstance(row, dict) or _too_deep(row, text[start:end]):
                problem = limits.TOO_DEEP if isinstance(row, dict) else NOT_A_ROW
                raise InputError(f"{source.name}, line {line}: {problem}")
            yield line, row
    except _FAULTS as error:
        line = getattr(error, "lineno", line)
        raise InputError(f"{source.name}, line {line}: {_explain(error)}") from None


def row_starts(text: str, source: Source) -> Iterator[int]:
    """Yield where each row starts, which Python's parser does not tell."""
    start = first = _skip(_SPACE, text, 0)
    while start < len(text):
        document, end = _skim(text, start)
        following = _skip(_SPACE, text, end)
        alone = start == first and following == len(text)
        if isinstance(document, dict) and (alone or source.under):
            for key in wrapper_keys(document, source):
                parts = list(_parts(text, start))
                pairs = zip(parts[::2], parts[1::2], strict=True)
                start, *again = (value for name, value in pairs if _skim(text, name)[0] == key)
                if again:
                    raise KeyError(key)
        del document
        yield from _parts(text, start) if text[start] == "[" else [start]
        start = following


def _parts(text: str, start: int) -> Iterator[int]:
    """Yield where each item, or each key and value, of a valid list or object starts."""
    at = _skip(_SPACE, text, start + 1)
    while text[at] not in "]}":
        yield at
        at = _skip(_PUNCTUATION, text, _skim(text, at)[1])


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    return found.end() if (found := pattern.match(text, at)) else at


def _too_deep(value: Any, text: str) -> bool:
    return text.count("[") + text.count("{") > limits.DEPTH and limits.too_deep(value)


def _explain(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"the key {quoted(error.args[0])} is given twice. Keep one."
    if isinstance(error, RecursionError):
        return limits.TOO_DEEP
    if not isinstance(error, json.JSONDecodeError):
        return "a number has thousands of digits. Put it in quotes."
    # Text in quotes is blanked, so that only the file's own punctuation can look like a slip.
    written = error.doc[error.pos - error.colno + 1 :].partition("\n")[0]
    advice = mend(re.sub(r'"(?:[^"\\]|\\.)*+"', '""', written[:100_000]), _SLIPS)
    what = error.msg.removesuffix(" at").lower()
    return f"this is not JSON ({what} at column {error.colno}). {advice}"
