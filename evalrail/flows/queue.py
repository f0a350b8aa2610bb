"""A service's runs as Prefect holds them. Prefect is the queue: nothing here is kept in memory."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any
from uuid import UUID

import httpx
from prefect.client.orchestration import PrefectClient, get_client
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.exceptions import PrefectException
from prefect.states import Scheduled

from evalrail.errors import OrchestrationError, QueueFullError
from evalrail.schemas.run import new_run_id
from evalrail.schemas.service import RETRIED, Standing, State
from evalrail.suite.service import Service
from evalrail.suite.triggers import Release, Trigger

# GitHub wants its answer within 10 s, and never sends an event again.
PATIENCE = 8
UNANSWERED = (httpx.HTTPError, PrefectException, TimeoutError, OSError)

# The deployments that take orders. The others have schedules.
RUNS, RESCORINGS = "runs", "rescorings"

UNDER_WAY = [StateType.PENDING, StateType.RUNNING]
# A flow run that failed because of its settings, and has no run to show.
REFUSED = "Refused"
_STATES: dict[StateType | None, State] = {
    StateType.SCHEDULED: "queued",
    StateType.COMPLETED: "passed",
    StateType.FAILED: "failed",
    StateType.CANCELLED: "cancelled",
}


@dataclass(frozen=True)
class Order:
    """A flow run to create, under a name that no other has."""

    name: str
    parameters: dict[str, Any]


def release_orders(trigger: Trigger, release: Release) -> list[Order]:
    """One run for each suite. Its id comes from the release, so a repeat names the same run."""
    given = {"trigger": trigger.name, "release": release.model_dump(), "origin": "trigger"}
    seed = f"{trigger.name} {release.name} {release.version} {release.commit}"
    ids = {suite: new_run_id(f"{seed} {suite}") for suite in trigger.suites}
    return [Order(ids[suite], given | {"suite": suite, "run_id": ids[suite]}) for suite in ids]


def tag_of(service: Service) -> str:
    return f"evalrail:{service.label}"


def deployments_of(service: Service) -> DeploymentFilter:
    return DeploymentFilter.model_validate({"tags": {"all_": [tag_of(service)]}})


def flow_runs(deployments: Sequence[UUID], *states: StateType, **more: Any) -> FlowRunFilter:
    in_states = {"state": {"type": {"any_": states}}} if states else {}
    return FlowRunFilter.model_validate({"deployment_id": {"any_": deployments}} | in_states | more)


class Queue:
    """Every method raises OrchestrationError if Prefect does not answer."""

    def __init__(self, service: Service, client: PrefectClient) -> None:
        self._service, self._client = service, client
        self._deployments: dict[str, UUID] = {}
        self._admitting = asyncio.Lock()

    async def submit(self, deployment: str, orders: Sequence[Order]) -> list[Order]:
        """Queue the orders that Prefect has not had before, and return them. All fit or none."""
        async with self._asking():
            # Repeats are told without waiting for their turn, so a flood of them delays nobody.
            if self._admitting.locked() and not await self._new(orders):
                return []
            async with self._admitting:
                new, unfinished = await asyncio.gather(self._new(orders), self._ordered())
                self._admit(unfinished, len(new))
                for order in new:
                    await self._client.create_flow_run_from_deployment(
                        self._id(deployment),
                        name=order.name,
                        parameters=order.parameters,
                        idempotency_key=f"{self._service.label} {order.name}",
                    )
                return new

    async def standing(self, name: str) -> Standing | None:
        async with self._asking():
            found = await self._named([name])
        return _standing(found[0]) if found else None

    async def retry(self, name: str) -> bool:
        """Queue a flow run again, if it ended without passing."""
        async with self._asking(), self._admitting:
            found = await self._named([name])
            if not found or _standing(found[0]).state not in ("failed", "refused", "cancelled"):
                return False
            self._admit(await self._ordered(), 1)
            await self._client.set_flow_run_state(found[0].id, Scheduled(name=RETRIED), force=True)
            return True

    async def counts(self) -> dict[str, int]:
        """How many orders wait, and how many flows of any kind are running."""
        async with self._asking():
            running = flow_runs(list(self._deployments.values()), *UNDER_WAY)
            # With no deployment, this is what shows that Prefect answers.
            return {
                "queued": await self._ordered(StateType.SCHEDULED),
                "running": await self._client.count_flow_runs(flow_run_filter=running),
            }

    def _admit(self, unfinished: int, more: int) -> None:
        if more and unfinished + more > self._service.max_queued:
            raise QueueFullError(
                f"{unfinished} runs are queued or running, and max_queued is "
                f"{self._service.max_queued}. Nothing was started: send this again later."
            )

    async def _new(self, orders: Sequence[Order]) -> list[Order]:
        known = {run.name for run in await self._named([order.name for order in orders])}
        return [order for order in orders if order.name not in known]

    async def _named(self, names: list[str]) -> list[FlowRun]:
        named = flow_runs(list(self._deployments.values()), name={"any_": names})
        return await self._client.read_flow_runs(flow_run_filter=named)

    async def _ordered(self, *states: StateType) -> int:
        """Count the flow runs that were ordered and, by default, have yet to end."""
        ids = [id for name, id in self._deployments.items() if name in (RUNS, RESCORINGS)]
        wanted = flow_runs(ids, *(states or (StateType.SCHEDULED, *UNDER_WAY)))
        return await self._client.count_flow_runs(flow_run_filter=wanted)

    def _id(self, deployment: str) -> UUID:
        if deployment not in self._deployments:
            self._deployments = {}
            raise OrchestrationError("Prefect lacks this service's deployments. Restart `serve`.")
        return self._deployments[deployment]

    @asynccontextmanager
    async def _asking(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(PATIENCE):
                if not self._deployments:
                    ours = deployments_of(self._service)
                    found = await self._client.read_deployments(deployment_filter=ours)
                    self._deployments = {each.name.partition(".")[2]: each.id for each in found}
                yield
        except UNANSWERED as error:
            self._deployments = {}
            raise OrchestrationError(
                f"Prefect's server did not answer ({type(error).__name__}). Try again later."
            ) from None


@asynccontextmanager
async def open_queue(service: Service) -> AsyncIterator[Queue]:
    async with get_client() as client:
        yield Queue(service, client)


def _standing(run: FlowRun) -> Standing:
    # A crashed run counts as running, since it is about to be resumed.
    state = "refused" if run.state_name == REFUSED else _STATES.get(run.state_type, "running")
    message = run.state and run.state.message if state not in ("queued", "running") else None
    return Standing(suite=run.parameters.get("suite", ""), state=state, message=message or None)
