"""The files in deployments/, with a real process worker."""

import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.workers.process import ProcessWorker

import evalrail
from evalrail.flows.deployments import deploy
from evalrail.service.app import create_app
from evalrail.suite.service import Service

ROOT = Path(__file__).parents[2]


@pytest.fixture
def pool(project, provider, monkeypatch):
    for folder in ("deployments", "datasets/support"):
        shutil.copytree(ROOT / folder, project / folder)
    name = f"test-{secrets.token_hex(4)}"
    provider.on("/notify", {})
    monkeypatch.setenv("EVALRAIL_PROJECT", str(project))
    monkeypatch.setenv("EVALRAIL_WORK_POOL", name)
    monkeypatch.setenv("RELEASE_SECRET", "any-text")
    monkeypatch.setenv("NOTIFY_URL", f"json://127.0.0.1:{provider.port}/notify")
    template = ProcessWorker.get_default_base_job_template()
    with get_client(sync_client=True) as client:
        client.create_work_pool(
            WorkPoolCreate(name=name, type="process", base_job_template=template)
        )
        yield name
        for deployment in client.read_deployments():
            if deployment.work_pool_name == name:
                client.delete_deployment(deployment.id)
        client.delete_work_pool(name)


def prefect(*arguments):
    command = [sys.executable, "-m", "prefect", *arguments]
    ended = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert ended.returncode == 0, ended.stdout + ended.stderr


def test_a_worker_runs_the_deployments_of_prefect_yaml_and_of_the_example_service(pool):
    service = Service.load(Path("deployments/service.yaml"))
    create_app(service, "token")
    runs, *_ = deploy(service)
    prefect("deploy", "--prefect-file", "deployments/prefect.yaml", "-n", "nightly", "--pool", pool)
    with get_client(sync_client=True) as client:
        asked = {"suite": "support-qa", "origin": "command"}
        started = [
            client.create_flow_run_from_deployment(runs, parameters=asked),
            client.create_flow_run_from_deployment(
                client.read_deployment_by_name("regression/nightly").id
            ),
        ]

        prefect("worker", "start", "--pool", pool, "--run-once")

        assert [client.read_flow_run(run.id).state_name for run in started] == ["Completed"] * 2
    # The example has twelve cases, of which two are wrong on purpose.
    found = {run.origin: run.models[0].passed for run in evalrail.list_runs()}
    assert found == {"command": 10, "schedule": 10}
