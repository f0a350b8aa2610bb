"""A cap on what a run may spend, held by reserving each request's worst case."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

import polars as pl
from pydantic import PositiveFloat, PositiveInt

from evalrail.schemas.settings import Settings

WARN_AT = 0.8


class Budget(Settings):
    """The most that a run may spend, with its judge and over all its resumes."""

    usd: PositiveFloat | None = None
    """US dollars. The model needs a known price."""
    tokens: PositiveInt | None = None
    """Input and output tokens."""
    requests: PositiveInt | None = None
    """Requests, counting every attempt."""


class Spend(NamedTuple):
    usd: float = 0.0
    tokens: float = 0
    requests: float = 0

    def plus(self, other: "Spend", times: float = 1) -> "Spend":
        return Spend(*(mine + theirs * times for mine, theirs in zip(self, other, strict=True)))


SPEND_COLUMNS = [
    *("charged_usd", "charged_tokens", "attempts"),
    *("cost_usd", "input_tokens", "output_tokens"),
]


def spent_on(replies: pl.DataFrame) -> Spend:
    """Add up stored replies. One that was asked with no budget is charged what it used."""
    totals = replies.select(
        pl.coalesce("charged_usd", "cost_usd").sum(),
        pl.coalesce("charged_tokens", pl.sum_horizontal("input_tokens", "output_tokens")).sum(),
        pl.col("attempts").sum(),
    )
    return Spend(*totals.row(0))


class Ledger:
    """What is spent and what is reserved. Each of `workers` gets an equal share of the rest."""

    def __init__(
        self, budget: Budget, spent: Spend, warn: Callable[[str], None], workers: int = 1
    ) -> None:
        self._caps = {name: cap for name, cap in budget if cap is not None}
        others = {
            name: max(0, cap - getattr(spent, name)) * (1 - 1 / workers)
            for name, cap in self._caps.items()
        }
        self._spent = spent.plus(Spend(**others))
        self._held, self._holders = Spend(), 0
        self._settled = asyncio.Event()
        self._queue = asyncio.Lock()
        self._warn: Callable[[str], None] | None = warn

    async def reserve(self, worst: Spend) -> str | None:
        """Hold a request's worst case, or return the reason that it can never be afforded."""
        async with self._queue:
            while self._past(self._spent.plus(self._held).plus(worst)):
                if cap := self._past(self._spent.plus(worst)):
                    return f"the next request could go past the budget of {cap}"
                self._settled.clear()
                await self._settled.wait()
            self._held, self._holders = self._held.plus(worst), self._holders + 1
            return None

    def settle(self, worst: Spend, actual: Spend) -> None:
        self._holders -= 1
        self._held = self._held.plus(worst, -1) if self._holders else Spend()
        self._spent = self._spent.plus(actual)
        self._settled.set()
        if self._warn and (cap := self._past(self._spent, WARN_AT)):
            self._warn(f"{WARN_AT:.0%} of the budget of {cap} is spent.")
            self._warn = None

    def _past(self, total: Spend, share: float = 1) -> str | None:
        for name, cap in self._caps.items():
            if getattr(total, name) > cap * share * (1 + 1e-12):
                return f"${cap:g}" if name == "usd" else f"{cap:,} {name}"
        return None
