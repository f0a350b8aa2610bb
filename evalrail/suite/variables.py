"""`${VAR}` in a suite, and the `.env` file beside it."""

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evalrail.errors import InputError
from evalrail.files.text import read_text
from evalrail.files.yaml import SettingsLoader, parse_yaml
from evalrail.models.secrets import is_secret_param
from evalrail.schemas.settings import Sourced

_VARIABLE = re.compile(
    r"\$(?P<literal>\$)?\{(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^}]{,2000}))?\}"
)

_from_dotenv: dict[str, str] = {}


def use_dotenv(folder: Path | None) -> None:
    """Put a folder's `.env` into the environment, where LiteLLM and users' code look for keys.

    The real environment wins. Another suite's file is withdrawn first, or in a notebook its keys
    would go to this suite's endpoints. With no folder, that is all that happens.
    """
    for name, value in _from_dotenv.items():
        if os.environ.get(name) == value:
            del os.environ[name]
    _from_dotenv.clear()
    if folder and os.path.isfile(path := folder / ".env"):  # noqa: PTH113
        for name, given in _read_dotenv(path).items():
            if given is not None and name not in os.environ:
                os.environ[name] = _from_dotenv[name] = given


def _read_dotenv(path: Path) -> Mapping[str, str | None]:
    """`dotenv_values` would pass over a bad line, and let the file win inside a `${VAR}`."""
    from dotenv.main import resolve_variables
    from dotenv.parser import parse_stream

    values = []
    for name, value, (written, line), unreadable in parse_stream(io.StringIO(read_text(path))):
        if unreadable or "\0" in written or "=" in (name or ""):
            line += written.removesuffix(written.lstrip()).count("\n")
            raise InputError(f"{path}, line {line}: write NAME=value, and close any quote.")
        if name:
            values.append((name, value))
    return resolve_variables(values, override=False)


def expand(value: Any, place: str = "") -> Any:
    """Fill `${VAR}` and `${VAR:-default}`; `$${VAR}` is literal. Raises ValueError if unset."""
    if place == "dataset.cases" or (place == "dataset" and isinstance(value, list)):
        return value
    if isinstance(value, dict):
        return {key: expand(item, f"{place}.{key}".lstrip(".")) for key, item in value.items()}
    if isinstance(value, list):
        return [expand(item, f"{place}[{index}]") for index, item in enumerate(value)]
    if not isinstance(value, Sourced):
        return value
    used = []

    def lookup(found: re.Match[str]) -> str:
        if found["literal"]:
            return found[0][1:]
        if "${" in (found["default"] or ""):
            raise ValueError(f"{place}: a default cannot hold a variable. Set {found['name']}.")
        given = os.environ.get(found["name"])
        if not given and found["default"] is not None:
            return found["default"]
        if given is None:
            raise ValueError(
                f"{place}: {found['name']} is not set. Export it, put it in a .env file beside "
                f"the suite, or write ${found[0]} for the text itself."
            )
        used.append(given)
        return given

    filled = Sourced(_VARIABLE.sub(lookup, value))
    if re.search("[\ud800-\udfff]", filled):
        raise ValueError(f"{place}: this is not UTF-8 text. Check the terminal's encoding.")
    if filled == value:
        return value
    filled.folder, filled.variables = value.folder, tuple(used)
    # Params are free-form, so nothing later would turn "64" into the number that is meant.
    steps = re.findall(r"[^.\[\]]+", place)
    is_param = "params" in steps and not any(map(is_secret_param, steps))
    if is_param and re.fullmatch(r"(?i)-?\.?\d[\d.e-]{,30}|true|false", filled):
        return parse_yaml(str(filled), place, SettingsLoader)
    return filled
