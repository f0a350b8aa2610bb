"""Prefect flows, for use in your own: `from evalrail.flows import evaluate, rescore`."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evalrail.flows.evaluation import evaluate
    from evalrail.flows.rescoring import rescore

__all__ = ["evaluate", "rescore"]

# Prefect reads this when it is imported, and would otherwise report usage to its makers.
os.environ.setdefault("DO_NOT_TRACK", "1")

_MODULES = {"evaluate": "evaluation", "rescore": "rescoring"}


def __getattr__(name: str) -> Any:
    """Import a flow on first use, so that the temporary server can be started before that."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
