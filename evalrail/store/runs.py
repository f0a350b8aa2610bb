"""Runs' manifests, and the empty files that list them newest first.

runs/RUN/run.json
index/all/TIME-RUN
index/suites/SUITE/TIME-RUN
"""

import re
from collections.abc import Iterator
from itertools import islice
from urllib.parse import quote

from evalrail.errors import InputError, NotFoundError
from evalrail.schemas.run import Manifest
from evalrail.store.codec import read_record, write_record
from evalrail.store.objects import Objects, newest_first

_LATEST = re.compile(r"(?:(?P<suite>.+)/)?latest(?:~(?P<back>\d{1,9}))?")


class RunFiles:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects

    def create(self, run: Manifest) -> None:
        write_record(self._objects, _manifest(run.run_id), run)
        self.enlist(run)

    def enlist(self, run: Manifest) -> None:
        """Make a run show in listings. Doing so again changes nothing."""
        name = f"{newest_first(round(run.started_at.timestamp() * 1e6) * 1000)}-{run.run_id}"
        for suite in (run.suite, None):
            self._objects.put(_index(suite) + name, b"")

    def find(self, run_id: str) -> Manifest | None:
        return read_record(self._objects, _manifest(run_id), Manifest)

    def get(self, run_id: str) -> Manifest:
        if run := self.find(run_id):
            return run
        raise self._absent(run_id)

    def ids(self, suite: str | None = None, page: int = 1000) -> Iterator[str]:
        """Yield the ids of all runs, or of one suite's, newest first."""
        for key in self._objects.list(_index(suite), page):
            yield key.rpartition("-")[2]

    def resolve(self, name: str) -> Manifest:
        """Find a run by its id, a unique prefix, `latest`, `latest~1` or `SUITE/latest`."""
        if latest := _LATEST.fullmatch(name):
            back = int(latest["back"] or 0)
            found = list(islice(self.ids(latest["suite"], min(back + 1, 1000)), back, back + 1))
        elif not re.fullmatch("[a-z0-9]{1,40}", name):
            found = []
        elif run := self.find(name):
            return run
        else:
            keys = self._objects.list(f"runs/{name}")
            found = list(islice((k.split("/")[1] for k in keys if k.endswith("/run.json")), 2))
        if len(found) > 1:
            raise InputError(f'"{name}" fits both {" and ".join(found)}. Give more of the id.')
        if not found:
            raise self._absent(name)
        return self.get(found[0])

    def _absent(self, name: str) -> NotFoundError:
        return NotFoundError(
            f'There is no run "{name}" in {self._objects.location}. '
            "`evalrail runs` lists them, and --store names another store."
        )


def run_folder(run_id: str) -> str:
    return f"runs/{run_id}/"


def _manifest(run_id: str) -> str:
    return f"{run_folder(run_id)}run.json"


def _index(suite: str | None) -> str:
    return f"index/suites/{suite_folder(suite)}/" if suite else "index/all/"


def suite_folder(suite: str) -> str:
    """Spell a suite's name so that it is one harmless path segment."""
    return re.sub(r"[^\w-]", lambda found: quote(found[0], safe="").replace(".", "%2E"), suite)
