"""The reports that are kept with scheduled and triggered runs.

runs/RUN/reports/SCORING.html
"""

from evalrail.store.objects import Objects
from evalrail.store.runs import run_folder


class ReportFiles:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects

    def write(self, run_id: str, scoring_id: str, page: str) -> None:
        self._objects.put(_report(run_id, scoring_id), page.encode())

    def find(self, run_id: str, scoring_id: str) -> bytes | None:
        return self._objects.get(_report(run_id, scoring_id))


def _report(run_id: str, scoring_id: str) -> str:
    return f"{run_folder(run_id)}reports/{scoring_id}.html"
