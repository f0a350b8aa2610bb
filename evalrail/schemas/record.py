"""The base of everything that evalrail writes."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Verdict = Literal["pass", "fail", "inconclusive"]
Interval = tuple[float, float]


class Record(BaseModel):
    """Immutable data that evalrail wrote. Fields from a later release are passed over."""

    model_config = ConfigDict(
        frozen=True,
        defer_build=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )
