"""Finding a dataset's files in a folder, a bucket or a git commit."""

import glob
import io
import os
import posixpath
import subprocess
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from pathlib import Path
from typing import IO

from evalrail.cases.dataset import Dataset
from evalrail.errors import InputError, NotFoundError, suggest
from evalrail.files import limits
from evalrail.files.rows import rows_of
from evalrail.files.source import Rows, Source
from evalrail.files.text import open_file


@dataclass(frozen=True)
class Part:
    """One file of a dataset, or its equal."""

    name: str
    # Each call starts again from the first row.
    rows: Callable[[], Rows]
    # Opens a file that a row names, such as an image, by its path from this one.
    beside: Callable[[str], IO[bytes]] | None = None


# The names that a pattern matches, and how to open each.
Found = tuple[list[str], Callable[[str], IO[bytes]]]


def file_parts(path: str, likely: Sequence[str], dataset: Dataset | None = None) -> Iterator[Part]:
    ref = dataset.ref if dataset else None
    names, open_name = _in_bucket(path) if path.startswith("s3://") else _on_disk(path, ref)
    if not names:
        at = f" at {ref}" if ref else ""
        raise NotFoundError(f"{path}: there is no such file{at}. Check the path.")
    for name in sorted(names):
        source = source_of(name, partial(open_name, name), likely, dataset)
        yield Part(name, partial(rows_of, source), partial(_beside, open_name, name))


def source_of(
    name: str, opener: Callable[[], IO[bytes]], likely: Sequence[str], dataset: Dataset | None
) -> Source:
    given = dataset.model_dump(include={"encoding", "columns", "sheet", "under"}) if dataset else {}
    return Source(name, opener, likely, settable=bool(dataset), **given)


def _beside(open_name: Callable[[str], IO[bytes]], name: str, other: str) -> IO[bytes]:
    return open_name(posixpath.normpath(posixpath.join(posixpath.dirname(name), other)))


def _on_disk(path: str, ref: str | None) -> Found:
    # The folders that exist are taken as written, since "data [old]" is not meant as a pattern.
    folder = next(parent for parent in Path(path).parents if os.path.isdir(parent))  # noqa: PTH112
    pattern = Path(path).relative_to(folder).as_posix()
    if ref:
        return _in_commit(folder, pattern, ref)
    if os.path.isdir(path):  # noqa: PTH112
        raise InputError(f"{path}: this is a folder. Name its files, as in {pattern}/*.jsonl.")
    names = [pattern]
    if not os.path.lexists(path):
        names = glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
        names = [name for name in names if (folder / name).is_file() and _is_data(name)]
    if not names and (hint := suggest(pattern, [p.name for p in folder.glob("*")])).endswith("?"):
        raise NotFoundError(f"{path}: there is no such file. {hint}")
    return names, partial(_open_inside, folder, names)


def _open_inside(folder: Path, named: list[str], name: str) -> IO[bytes]:
    """Open a file that the suite named, or one that no link leads out of the folder to."""
    if name not in named and not (folder / name).resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{name} is outside the dataset's folder. Copy it in.")
    return open_file(folder / name)


def _in_commit(folder: Path, pattern: str, ref: str) -> Found:
    def git(*arguments: str) -> bytes:
        try:
            done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True)
        except FileNotFoundError:
            raise InputError("dataset.ref: this needs git. Install it.") from None
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().partition("\n")[0]
            raise NotFoundError(
                f'dataset.ref: "{ref}" cannot be read in {folder} ({said}). '
                "Check it, and in a shallow clone fetch it first."
            )
        return done.stdout

    commit = git("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").decode().strip()
    names = os.fsdecode(git("ls-tree", "-r", "-z", "--name-only", commit)).split("\0")
    return matches(names, pattern), _held(lambda n: git("cat-file", "blob", f"{commit}:./{n}"))


def _in_bucket(url: str) -> Found:
    from evalrail.store.objects import open_objects

    bucket, *steps = url.removeprefix("s3://").split("/")
    fixed = next((n for n, step in enumerate(steps) if glob.has_magic(step)), len(steps) - 1)
    pattern = "/".join(steps[fixed:])
    if not pattern:
        raise InputError(f"{url}: name the files, as in {url.rstrip('/')}/*.jsonl.")

    objects = open_objects("s3://" + "/".join([bucket, *steps[:fixed]]))

    def get(name: str) -> bytes:
        if (data := objects.get(name)) is None:
            raise NotFoundError(
                f"{objects.location}/{name}: there is no such file. Check the path."
            )
        return data

    # Reading one object needs no right to list the bucket.
    names = matches(list(objects.list("")), pattern) if glob.has_magic(pattern) else [pattern]
    return names, _held(get)


def _held(get: Callable[[str], bytes]) -> Callable[[str], IO[bytes]]:
    """Return a way to open fetched files. The last is kept, since a long one is read twice."""
    get = lru_cache(maxsize=1)(get)

    def open_name(name: str) -> IO[bytes]:
        if len(data := get(name)) > limits.FILE_BYTES:
            raise InputError(f"{name}: {limits.TOO_BIG}")
        return io.BytesIO(data)

    return open_name


def matches(names: list[str], pattern: str) -> list[str]:
    if pattern in names:
        return [pattern]
    return [n for n in names if _is_data(n) and _fits(n.split("/"), pattern.split("/"))]


def _fits(steps: list[str], pattern: list[str]) -> bool:
    if not steps or not pattern:
        return steps == pattern
    if pattern[0] == "**":
        rest = pattern[1:] or ["*"]
        return any(_fits(steps[skipped:], rest) for skipped in range(len(steps)))
    return fnmatchcase(steps[0], pattern[0]) and _fits(steps[1:], pattern[1:])


def _is_data(name: str) -> bool:
    """Rule out hidden files, and the lock file that Excel keeps beside an open workbook."""
    base = posixpath.basename(name)
    return bool(base) and not base.startswith((".", "~$"))
