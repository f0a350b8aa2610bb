"""A run's progress in the terminal."""

import gc
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import TYPE_CHECKING

from evalrail.cli.console import console, plain, say
from evalrail.report.figures import dollars
from evalrail.stages.progress import Progress

if TYPE_CHECKING:
    import rich.progress


class TerminalProgress(Progress):
    """Notes always go to standard error. The bars appear only if that is a terminal."""

    def __init__(self) -> None:
        self.run_id: str | None = None
        # For each stage that has run, whether the store had all its results.
        self.cached: dict[str, bool] = {}
        self.bars = _bars() if sys.stderr.isatty() else None
        self._rows: dict[str, rich.progress.TaskID] = {}
        self._totals: Counter[str] = Counter()
        self._costs: dict[str, float] = {}
        self._lock = threading.Lock()
        if self.bars:
            self._starting = self.bars.add_task("starting", total=None, cost="")

    def note(self, text: str) -> None:
        say(text, "yellow", stderr=True)

    def started(self, run_id: str) -> None:
        self.run_id = run_id
        gc.freeze()
        gc.enable()
        say(f"Started run {run_id}.", "dim", stderr=True)

    def expect(self, label: str, replies: int) -> None:
        if self.bars:
            with self._lock:
                self.bars.update(self._starting, visible=False)
                if label not in self._rows:
                    self._rows[label] = self.bars.add_task(plain(label, 32), cost="")
                self._totals[label] += replies
                self.bars.update(self._rows[label], total=self._totals[label])

    def advance(self, label: str, replies: int, cost_usd: float | None = None) -> None:
        if self.bars and label in self._rows:
            with self._lock:
                if cost_usd is not None:
                    self._costs[label] = self._costs.get(label, 0) + cost_usd
                cost = dollars(self._costs[label]) if label in self._costs else ""
                self.bars.update(self._rows[label], advance=replies, cost=cost)

    def finished(self, stage: str, cached: bool) -> None:
        self.cached[stage] = self.cached.get(stage, True) and cached


@contextmanager
def watching() -> Iterator[TerminalProgress]:
    """Show progress, and keep what users' functions print out of standard output."""
    progress = TerminalProgress()
    with redirect_stdout(sys.stderr), progress.bars or nullcontext():
        yield progress


def _bars() -> "rich.progress.Progress":
    from rich import progress
    from rich.text import Text

    class Counts(progress.ProgressColumn):
        def render(self, task: progress.Task) -> Text:
            if task.total is None:
                return Text()
            rate = f"{task.speed:,.1f}/s" if task.speed else ""
            return Text(f"{task.completed:,.0f}/{task.total:,.0f}  {rate}  {task.fields['cost']}")

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        Counts(),
        progress.TimeRemainingColumn(),
        console=console(stderr=True),
        transient=True,
        refresh_per_second=4,
    )
