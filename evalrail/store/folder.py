"""Objects in a local folder."""

import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from evalrail.errors import StoreError


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().absolute()
        self.location = str(self.root)

    def get(self, key: str) -> bytes | None:
        with self._explained("read"):
            try:
                return (self.root / key).read_bytes()
            except FileNotFoundError:
                return None

    def put(self, key: str, data: bytes) -> None:
        path = self.root / key
        draft = path.with_name(f".{secrets.token_hex(8)}")
        with self._explained("written"):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                with draft.open("wb") as file:
                    file.write(data)
                    file.flush()
                    # Compaction deletes the parts next, so this must be on the disk first.
                    os.fsync(file.fileno())
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)

    def list(self, prefix: str, page: int = 1000, after: str = "") -> Iterator[str]:
        folder, slash, start = prefix.rpartition("/")
        with self._explained("read"):
            try:
                with os.scandir(self.root / folder) as entries:
                    names = [entry.name + "/" * entry.is_dir() for entry in entries]
            except FileNotFoundError:
                return
        for name in sorted(n for n in names if n.startswith(start) and not n.startswith(".")):
            key = folder + slash + name
            if name.endswith("/"):
                yield from self.list(key, after=after)
            elif key > after:
                yield key

    def delete(self, keys: Sequence[str]) -> None:
        with self._explained("written"):
            for key in keys:
                (self.root / key).unlink(missing_ok=True)

    def clear(self, folder: str) -> None:
        with self._explained("written"), suppress(FileNotFoundError):
            shutil.rmtree(self.root / folder)

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(
                f"The store {self.root} cannot be {verb}: {error.strerror}. "
                "Mend the folder, or name another with --store."
            ) from None
