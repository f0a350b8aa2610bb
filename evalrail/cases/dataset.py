"""Where a suite's cases come from."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import Field

from evalrail.schemas.settings import LocalPath, Settings, Texts


class Dataset(Settings):
    """A suite's `dataset`. A bare path is short for `{path: ...}`."""

    path: LocalPath
    where: dict[str, Texts] = Field(default_factory=dict)
    expectations: list[Any] = Field(default_factory=list)

    @classmethod
    def expand(cls, given: Any) -> Any:
        return {"path": given} if isinstance(given, str | Path) else given


@dataclass(frozen=True)
class Cases:
    """Cases as read. The frame has the stored columns, and `source` and `line` for messages."""

    name: str
    frame: pl.DataFrame
    warnings: list[str] = field(default_factory=list)
