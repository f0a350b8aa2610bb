"""Deterministic rules that give a reply a score from 0 to 1 and a verdict."""

from evalrail.scorers.base import Scorer
from evalrail.scorers.custom import scorer
from evalrail.scorers.rules import Rules

__all__ = ["Rules", "Scorer", "scorer"]
