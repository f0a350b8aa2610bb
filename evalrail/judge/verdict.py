"""Reading a verdict from what the judge wrote. There is never a default."""

import json
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, ValidationError

_decoder = json.JSONDecoder(strict=False)

# Each opening brace costs a parse, so text that is nothing but braces is not searched to its end.
MOST_BRACES = 2000


class Verdict(BaseModel):
    reason: str = ""
    passed: bool


def read_verdict(text: str | None, finish_reason: str | None, graded: str) -> Verdict:
    """Find the verdict among any preamble or code fence. Raises ValueError if there is none.

    A pass that also stands in the graded reply is a quotation, and does not count.
    """
    if finish_reason == "length":
        raise ValueError("the judge was cut off. Raise max_tokens in its params")
    verdicts = list(_verdicts((text or "").rpartition("</think>")[2]))
    if "passed" in graded:
        quoted = [verdict for verdict in _verdicts(graded, nested=True) if verdict.passed]
        verdicts = [verdict for verdict in verdicts if verdict not in quoted]
    if len({verdict.passed for verdict in verdicts}) != 1:
        raise ValueError(f"the judge gave {'two verdicts' if verdicts else 'no readable verdict'}")
    return verdicts[-1]


def _verdicts(text: str, nested: bool = False) -> Iterator[Verdict]:
    for found in _objects(text, nested):
        try:
            yield Verdict.model_validate(found)
        except ValidationError:
            continue


def _objects(text: str, nested: bool) -> Iterator[Any]:
    position = 0
    for _ in range(MOST_BRACES):
        if (start := text.find("{", position)) < 0:
            return
        position = start + 1
        try:
            found, end = _decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            continue
        yield found
        if not nested:
            position = end
    if not nested:
        raise ValueError("the judge gave no readable verdict")
