"""evalrail: run an LLM evaluation once, and grade it again whenever you change your mind."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evalrail.api.comparing import compare, pin, slices
    from evalrail.api.growing import accept_cases, generate_cases, harvest_cases
    from evalrail.api.judging import rank_judges
    from evalrail.api.labels import import_labels, sample_labels
    from evalrail.api.querying import sql
    from evalrail.api.reading import Run, list_runs, load_run
    from evalrail.api.rescoring import rescore
    from evalrail.api.running import check, resume, run
    from evalrail.errors import EvalrailError
    from evalrail.schemas.reply import Reply
    from evalrail.scorers import Scorer, scorer
    from evalrail.suite import Suite

_HOMES = {
    "EvalrailError": "errors",
    "Reply": "schemas.reply",
    "Run": "api.reading",
    "Scorer": "scorers",
    "Suite": "suite",
    "accept_cases": "api.growing",
    "check": "api.running",
    "compare": "api.comparing",
    "generate_cases": "api.growing",
    "harvest_cases": "api.growing",
    "import_labels": "api.labels",
    "list_runs": "api.reading",
    "load_run": "api.reading",
    "pin": "api.comparing",
    "rank_judges": "api.judging",
    "rescore": "api.rescoring",
    "resume": "api.running",
    "run": "api.running",
    "sample_labels": "api.labels",
    "scorer": "scorers",
    "slices": "api.comparing",
    "sql": "api.querying",
}

__all__ = [
    "EvalrailError",
    "Reply",
    "Run",
    "Scorer",
    "Suite",
    "accept_cases",
    "check",
    "compare",
    "generate_cases",
    "harvest_cases",
    "import_labels",
    "list_runs",
    "load_run",
    "pin",
    "rank_judges",
    "rescore",
    "resume",
    "run",
    "sample_labels",
    "scorer",
    "slices",
    "sql",
]


def __getattr__(name: str) -> Any:
    """Import each name on first use, so that `evalrail --help` loads no heavy library."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
