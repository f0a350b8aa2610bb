"""A user's Python function, named in a suite or passed to the API."""

import ast
import importlib.util
import inspect
import sys
import threading
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic_core import core_schema

from evalrail.errors import InputError, suggest
from evalrail.schemas.keys import digest, digest_bytes
from evalrail.schemas.settings import locate

_importing = threading.RLock()


class Function:
    """`file.py:name`, `package.module:name` or a callable. Nothing is imported until it is used."""

    def __init__(self, given: str | Callable[..., Any]) -> None:
        self.given = given
        if callable(given):
            self.name: str = getattr(given, "__name__", type(given).__name__)
            return
        self._place, _, self.name = str(given).rpartition(":")
        if not self._place or not self.name.isidentifier():
            raise ValueError(f'name a function as "file.py:function", not "{given}".')
        self._folder: Path = locate(getattr(given, "folder", Path()))

    def __str__(self) -> str:
        return self.name if callable(self.given) else self.given

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(
            lambda given: given if isinstance(given, cls) else cls(given),
            json_schema_input_schema=core_schema.str_schema(),
            serialization=core_schema.to_string_ser_schema(),
        )

    @property
    def in_file(self) -> bool:
        """Whether `source` covers the function's surroundings, as it cannot for a live object."""
        return not callable(self.given)

    @cached_property
    def source(self) -> str:
        """A hash of the function's file and of the neighbouring files that it imports."""
        if not callable(self.given):
            return digest(self.name, [digest_bytes(text) for text in self._files.values()])
        try:
            return digest(inspect.getsource(self.given))
        except (OSError, TypeError):
            return digest(self.name, id(self.given))

    @cached_property
    def call(self) -> Callable[..., Any]:
        if callable(self.given):
            return self.given
        with _importing:
            try:
                module = self._import()
            except InputError:
                raise
            except (Exception, SystemExit) as error:
                problem = f"{type(error).__name__}: {error}"
                raise InputError(f"{self._place}: importing it raised {problem}") from None
        found: Callable[..., Any] | None = getattr(module, self.name, None)
        if not callable(found):
            known = [name for name, value in vars(module).items() if callable(value)]
            hint = suggest(self.name, known)
            raise InputError(f'{self._place}: there is no function "{self.name}". {hint}')
        return found

    @cached_property
    def _path(self) -> Path:
        if self._place.endswith(".py"):
            path = self._folder / self._place
        elif beside := _module_files(self._folder, self._place):
            path = beside[-1]
        else:
            try:
                spec = importlib.util.find_spec(self._place)
            except ImportError:
                spec = None
            path = Path(spec.origin if spec and spec.origin else self._place)
        if not path.is_file():
            raise InputError(f'{self}: there is no "{self._place}" in {self._folder}.')
        return path

    @cached_property
    def _root(self) -> Path:
        return self._path.parent if self._place.endswith(".py") else self._folder

    @cached_property
    def _files(self) -> dict[Path, bytes]:
        files: dict[Path, bytes] = {}
        waiting = [self._path]
        while waiting:
            if (path := waiting.pop()) not in files:
                files[path] = path.read_bytes()
                waiting += _imported_files(path, files[path], self._root)
        return files

    def _import(self) -> ModuleType:
        if str(self._root) not in sys.path:
            sys.path.insert(0, str(self._root))
        if not self._place.endswith(".py"):
            return importlib.import_module(self._place)
        # A name made from the source lets a notebook see edits, and two suites each keep an app.py.
        name = (
            f"{self._path.stem}_{digest(self._path, list(map(digest_bytes, self._files.values())))}"
        )
        if name not in sys.modules:
            for neighbour in self._files:
                if neighbour.parent == self._root and neighbour != self._path:
                    sys.modules.pop(neighbour.stem, None)
            module = sys.modules[name] = ModuleType(name)
            module.__file__ = str(self._path)
            try:
                exec(compile(self._files[self._path], self._path, "exec"), vars(module))
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]


def _module_files(folder: Path, dotted: str) -> list[Path]:
    """Return the files under a folder that importing a dotted name would run."""
    found = []
    for part in dotted.split("."):
        folder /= part
        found += [f for f in (folder / "__init__.py", Path(f"{folder}.py")) if f.is_file()]
    return found


def _imported_files(path: Path, source: bytes, root: Path) -> list[Path]:
    try:
        nodes = list(ast.walk(ast.parse(source, path.name)))
    except SyntaxError as error:
        raise InputError(f"{path.name}, line {error.lineno}: {error.msg}.") from None
    found = []
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, module = getattr(node, "level", 0), getattr(node, "module", None)
            folder = path.parents[level - 1] if level else root
            for alias in node.names:
                found += _module_files(folder, f"{module}.{alias.name}" if module else alias.name)
    return found
