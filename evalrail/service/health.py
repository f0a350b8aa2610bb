"""`/health` for people and probes, and `/metrics` for Prometheus."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, Literal

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from evalrail.schemas.summary import Record
from evalrail.service.access import DOCUMENTED
from evalrail.service.context import Context, Here
from evalrail.service.probes import Condition, Findings

router = APIRouter(tags=["monitoring"])


class LastRun(Record):
    started_at: datetime
    status: Literal["complete", "incomplete"]


class Health(Record):
    """Anyone may read this, so it has no run's id, score or verdict."""

    status: Literal["ok", "degraded"]
    store: Condition
    prefect: Condition
    queue: dict[str, int] | None
    last_run: LastRun | None
    # By suite, each of its own models as its last run found it.
    models: dict[str, dict[str, Condition]]


@router.get("/health")
async def health(here: Here) -> Health:
    """Answers 200 within a second, as `degraded` if the store, Prefect or a model is down."""
    found = await here.probes.findings()
    models = {
        suite: {name: found.history.condition(suite, name) for name in names}
        for suite, names in here.models.items()
    }
    well = found.store and found.queue and not any("down" in m.values() for m in models.values())
    last = found.history.last_run
    return Health(
        status="ok" if well else "degraded",
        store="up" if found.store else "down",
        prefect="up" if found.queue else "down",
        queue=found.queue,
        last_run=LastRun(started_at=last.started_at, status=last.status) if last else None,
        models=models,
    )


@router.get("/metrics", response_class=Response, dependencies=DOCUMENTED)
async def metrics(here: Here) -> Response:
    """Prometheus's text format."""
    collector = _Metrics(here, await here.probes.findings())
    return Response(generate_latest(collector), media_type=CONTENT_TYPE_LATEST)


class _Metrics(Collector):
    def __init__(self, here: Context, found: Findings) -> None:
        self._here, self._found = here, found

    def collect(self) -> Iterator[Metric]:
        found, history = self._found, self._found.history
        up = {("store",): found.store, ("prefect",): bool(found.queue)}
        yield _gauge("up", "Whether a part answers.", ["part"], up)
        queue = {(state,): count for state, count in (found.queue or {}).items()}
        yield _gauge("flow_runs", "Flow runs that are queued or running.", ["state"], queue)
        labels, last = ["suite", "model"], history.models
        for name, meaning, values in [
            ("model_up", "Whether it answered", [history.condition(*k) == "up" for k in last]),
            ("pass_rate", "Its pass rate", [model.pass_rate for _, model in last.values()]),
            ("cost_usd", "What it cost", [model.cost_usd for _, model in last.values()]),
            ("exit_code", "0, 1 or 3, as", [run.exit_code for run, _ in last.values()]),
            (
                "last_run_timestamp_seconds",
                "The time at the start",
                [run.started_at.timestamp() for run, _ in last.values()],
            ),
        ]:
            by_model = dict(zip(last, values, strict=True))
            yield _gauge(name, f"{meaning} in a model's last run.", labels, by_model)
        events = CounterMetricFamily(
            "evalrail_events", "Webhook events, by what came of them.", labels=["trigger", "result"]
        )
        for key, count in self._here.events.items():
            events.add_metric(key, count)
        yield events


def _gauge(
    name: str, meaning: str, labels: list[str], values: Mapping[Any, float | None]
) -> Metric:
    gauge = GaugeMetricFamily(f"evalrail_{name}", meaning, labels=labels)
    for key, value in values.items():
        if value is not None:
            gauge.add_metric(key, value)
    return gauge
