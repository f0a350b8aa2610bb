"""A data file as rows, each with the line that it came from."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evalrail.errors import InputError
from evalrail.files.text import read_text
from evalrail.files.yaml import parse_yaml
from evalrail.schemas.settings import Written

Row = dict[str, Any]

_decode = json.JSONDecoder(parse_float=Written).decode


def read_rows(path: Path) -> Iterator[tuple[int, Row]]:
    """Yield each row of a file with its line number."""
    reader = _yaml_rows if path.suffix.lower() in (".yaml", ".yml") else _json_lines
    for line, row in reader(read_text(path), path.name):
        if not isinstance(row, dict):
            raise InputError(f"{path.name}, line {line}: a row must map names to values.")
        yield line, row


def _json_lines(text: str, name: str) -> Iterator[tuple[int, Any]]:
    for line, record in enumerate(text.split("\n"), 1):
        if record.strip():
            try:
                yield line, _decode(record)
            except json.JSONDecodeError as error:
                raise InputError(f"{name}, line {line}: this is not JSON ({error.msg}).") from None


def _yaml_rows(text: str, name: str) -> Iterator[tuple[int, Any]]:
    rows = parse_yaml(text, name) or []
    if not isinstance(rows, list):
        raise InputError(f"{name}: this should be a list of rows.")
    for row in rows:
        yield getattr(row, "line", 1), row
