"""YAML that keeps values as they were written.

YAML 1.1 reads `no` as false, `010` as 8 and `12:30` as 750. Here only what JSON would take for a
number, a truth value or null is one, and the rest is text.
"""

import re
from typing import Any, ClassVar

import yaml

from evalrail.errors import InputError
from evalrail.schemas.settings import Written

_TAG = "tag:yaml.org,2002:"


class Mapping(dict[Any, Any]):
    """A YAML mapping and the line that it starts on."""

    line = 0


class DataLoader(yaml.CSafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def mapping(self, node: yaml.MappingNode) -> Mapping:
        lines: dict[str, int] = {}
        for key, _ in node.value:
            if (name := str(key.value)) in lines:
                problem = f'the key "{name}" is also on line {lines[name]}. Keep one'
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            lines[name] = key.start_mark.line + 1
        mapping = Mapping(self.construct_mapping(node, deep=True))
        mapping.line = node.start_mark.line + 1
        return mapping


def _resolve(loader: type[DataLoader], kind: str, pattern: str) -> None:
    loader.add_implicit_resolver(_TAG + kind, re.compile(f"(?:{pattern})$"), None)


_resolve(DataLoader, "null", "~|null|")
_resolve(DataLoader, "bool", "true|false")
_resolve(DataLoader, "int", "0|-?[1-9][0-9]{0,999}")
_resolve(DataLoader, "float", r"-?(0|[1-9][0-9]*|(?=\.))(\.[0-9]+)?([eE][-+]?[0-9]+)?(?<=[0-9])")
_resolve(DataLoader, "merge", "<<")
DataLoader.add_constructor(_TAG + "map", DataLoader.mapping)
DataLoader.add_constructor(_TAG + "float", lambda _, node: Written(node.value))


class SettingsLoader(DataLoader):
    """In settings, `False` is never meant as text."""


_resolve(SettingsLoader, "bool", "True|False|TRUE|FALSE")


def parse_yaml(text: str, name: str, loader: type[DataLoader] = DataLoader) -> Any:
    try:
        return yaml.load(text, loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{name}{line}: {error.problem}.") from None
    except yaml.YAMLError as error:
        raise InputError(f"{name}: this is not YAML ({error}).") from None
