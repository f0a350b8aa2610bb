"""What the user's own systems share: the case without its answer, and replies in plain form."""

from collections.abc import Iterator
from typing import Any

import orjson
import polars as pl
from pydantic import ValidationError

from evalrail.models.completion import read_tool_call
from evalrail.schemas.case import ANSWER_KEY, Case, each_case
from evalrail.schemas.keys import to_json
from evalrail.schemas.reply import Reply
from evalrail.schemas.settings import as_list, as_text, explain


def visible_cases(planned: pl.DataFrame) -> Iterator[tuple[Any, Case]]:
    """Yield each request's messages, and its case less anything that gives the answer away."""
    for prompt, case in zip(planned["prompt"], each_case(planned.drop(ANSWER_KEY)), strict=True):
        for name in _answers_in_metadata(case.metadata):
            del case[name], case.metadata[name]
        yield orjson.loads(prompt), case


def _answers_in_metadata(metadata: dict[str, Any]) -> list[str]:
    return [name for name in metadata if name.startswith("expected_") or name == "test"]


def reply_from(fields: dict[str, Any]) -> Reply:
    """Build a reply from loosely typed values. Raises ValueError if they cannot be one."""
    fields = {name: value for name, value in fields.items() if value is not None}
    if "text" in fields:
        fields["text"] = _as_passage(fields["text"])
    if "context" in fields:
        fields["context"] = list(map(_as_passage, as_list(fields["context"])))
    try:
        if calls := fields.pop("tool_calls", None):
            calls = orjson.loads(calls) if isinstance(calls, str) else calls
            fields["tool_calls"] = list(map(read_tool_call, as_list(calls)))
        return Reply(**fields)
    except ValidationError as error:
        raise ValueError(" ".join(explain(error))) from None
    except (AttributeError, LookupError, ValueError):
        raise ValueError("tool_calls: each call should have a name and arguments.") from None


def _as_passage(value: Any) -> Any:
    return to_json(value) if isinstance(value, dict | list) else as_text(value)
