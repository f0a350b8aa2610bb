"""A suite as plain data: its file, the files that it extends, and `--set` on top."""

import re
from collections.abc import Sequence
from copy import copy
from pathlib import Path
from typing import Any

from evalrail.errors import InputError
from evalrail.files.text import read_text
from evalrail.files.yaml import SettingsLoader, parse_yaml
from evalrail.schemas.settings import Sourced, locate

Document = dict[str, Any]

# The key that a setting's short form stands for, so that it can be merged with a long form.
_SHORT_FORMS = {"dataset": "path", "prompt": "user", "judge": "model", "models": "model"}


def read_document(path: Path, overrides: Sequence[str] = ()) -> Document:
    document = _read(path, [])
    for override in overrides:
        key, equals, value = override.partition("=")
        steps = re.findall(r"[^.\[\]\s]+", key)
        if not (equals and steps):
            raise InputError("--set takes KEY=VALUE, as in --set params.max_tokens=64.")
        try:
            document = _set(document, steps, _sourced(_value(value), Path.cwd()), "")
        except LookupError as error:
            raise InputError(f"--set {key}: {error.args[0]}") from None
    return document


def _read(path: Path, children: list[Path]) -> Document:
    if path.resolve() in children:
        raise InputError(f"{path.name}: extends leads back to this file. Remove the loop.")
    document = parse_yaml(read_text(path), path.name, SettingsLoader)
    if not isinstance(document, dict):
        raise InputError(f"{path.name}: a suite is a mapping with dataset and models.")
    document = _sourced(document, path.absolute().parent)
    if (base := document.pop("extends", None)) is None:
        return dict(document)
    if not isinstance(base, str):
        raise InputError(f"{path.name}: extends: this should be the path of one suite file.")
    return dict(_merge(_read(locate(base), [*children, path.resolve()]), document, ""))


def _sourced(value: Any, folder: Path) -> Any:
    """Make each text remember its folder, so that it can be a path after any merging."""
    if isinstance(value, dict | list):
        value = copy(value)
        for key in value if isinstance(value, dict) else range(len(value)):
            value[key] = _sourced(value[key], folder)
    elif isinstance(value, str):
        value = Sourced(value)
        value.folder = folder
    return value


def _merge(base: Any, top: Any, key: str) -> Any:
    """Mappings merge, and anything else replaces."""
    base = _long_form(base, key)
    if not (isinstance(base, dict) and isinstance(top := _long_form(top, key), dict)):
        return top
    merged = _without_twins(base, top)
    return merged | {name: _merge(merged.get(name), top[name], name) for name in top}


def _set(parent: Any, steps: list[str], value: Any, key: str) -> Any:
    if not steps:
        return value
    step, rest = steps[0], steps[1:]
    if isinstance(parent, list):
        if not step.isdecimal() or int(step) >= len(parent):
            raise LookupError(f"{key} is a list of {len(parent)}. Pick an item, as in {key}.0")
        index = int(step)
        return [*parent[:index], _set(parent[index], rest, value, key), *parent[index + 1 :]]
    parent = _long_form(parent, key)
    parent = parent if isinstance(parent, dict) else {}
    return _without_twins(parent, [step]) | {step: _set(parent.get(step), rest, value, step)}


def _long_form(value: Any, key: str) -> Any:
    return {_SHORT_FORMS[key]: value} if isinstance(value, str) and key in _SHORT_FORMS else value


def _without_twins(base: Document, names: Any) -> Document:
    """Setting `system` replaces an earlier `system_file`, and the other way round."""
    twins = {
        n.removesuffix("_file") if n.endswith("_file") else f"{n}_file" for n in map(str, names)
    }
    return {name: value for name, value in base.items() if name not in twins}


def _value(text: str) -> Any:
    """Read a number, a truth value, a list or a mapping. Prose and templates stay text."""
    if re.fullmatch(r"(?s)[\w.+~-]+|\[.*\]|\{[^{%].*\}|\{\}|\".*\"|'.*'", text):
        try:
            return parse_yaml(text, "--set", SettingsLoader)
        except InputError:
            pass
    return text
