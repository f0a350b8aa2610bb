"""A user's file as bytes or text."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from evalrail.errors import InputError, NotFoundError
from evalrail.files import limits


def open_file(path: Path) -> IO[bytes]:
    try:
        if path.stat().st_size > limits.FILE_BYTES:
            raise InputError(f"{path}: {limits.TOO_BIG}")
        return path.open("rb")
    except FileNotFoundError:
        raise NotFoundError(f"{path}: there is no such file. Check the path.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None


@contextmanager
def decoding(
    data: IO[bytes], name: str, encoding: str | None = None, advice: str = ""
) -> Iterator[IO[str]]:
    """Read bytes as text with plain line ends."""
    with io.TextIOWrapper(data, encoding or "utf-8-sig") as text:
        try:
            yield text
        except UnicodeError:
            problem = f"this is not {encoding or 'UTF-8'} text"
            raise InputError(f"{name}: {problem}. Save it as UTF-8.{advice}") from None


def read_text(path: Path) -> str:
    with open_file(path) as data, decoding(data, str(path)) as text:
        return text.read()
