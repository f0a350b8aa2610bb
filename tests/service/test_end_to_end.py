"""One real `evalrail serve`, with the Prefect server that it starts and a bucket."""

import asyncio
import json
import secrets
import signal
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import boto3
import httpx
import pytest

from tests import servers
from tests.provider import Provider
from tests.service.site import SOURCES, TOKEN, Served, Site, event


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    made = Site(tmp_path_factory.mktemp("service"), Provider())
    yield made
    made.provider.close()


@pytest.fixture(scope="module")
def served(site, s3_url):
    bucket = f"test-{secrets.token_hex(6)}"
    boto3.Session().client("s3", endpoint_url=s3_url).create_bucket(Bucket=bucket)
    provider = site.provider
    # Under one name, it is right for one run and then gets half of the cases wrong.
    provider.on(
        "nightly",
        lambda asked: "no" if len(provider.asked("nightly")) > 20 and asked.text < "2" else None,
    )
    site.suite("nightly", model="nightly")
    site.suite("qa")
    site.suite("slow", models=[provider.model("slow", concurrency=1)])
    (site.suite("bare", model="bare", gate={"min_pass_rate": 1}) / ".env").touch()
    (site.suite("keyed", model="keyed") / ".env").write_text("OPENAI_API_KEY=only-for-keyed\n")
    site.write(
        store=f"s3://{bucket}/evals",
        schedules=[
            {"suite": "nightly", "cron": "* * * * * */12"},
            {"suite": "keyed", "cron": "0 0 29 2 *"},
        ],
        triggers=[site.trigger(source, name=source) for source in SOURCES],
    )
    with Served(site.folder, {"AWS_ENDPOINT_URL": s3_url}).running() as running:
        yield running


def command(served, *arguments):
    return subprocess.run(
        [sys.executable, "-m", "evalrail", *arguments],
        cwd=served.folder,
        env=served.env | {"EVALRAIL_API_TOKEN": TOKEN},
        capture_output=True,
        text=True,
    )


def flow_runs(served, name):
    with served.prefect() as prefect:
        named = {"flow_runs": {"name": {"any_": [name]}}}
        return prefect.post("/flow_runs/filter", json=named).json()


def schedules(prefect):
    found = prefect.post("/deployments/filter", json={}).json()
    return {each["name"].partition(".")[2]: each for each in found if each["schedules"]}


def descendants(pid):
    listed = subprocess.run(["ps", "-A", "-o", "pid=,ppid="], capture_output=True, text=True)
    pairs = [tuple(map(int, line.split())) for line in listed.stdout.splitlines()]
    found = [pid]
    for parent in found:
        found += [child for child, its_parent in pairs if its_parent == parent]
    return found[1:]


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


def test_a_cron_tick_catches_a_model_that_got_worse_and_alerts(site, served):
    servers.wait_until(lambda: len(site.provider.asked("nightly")) > 20, 300)
    with served.prefect() as prefect:
        prefect.post(
            f"/deployments/{schedules(prefect)['schedule.nightly']['id']}/pause_deployment"
        )
        alert = servers.wait_until(lambda: site.told("nightly: failed"), 300)[0]
        *_, worse, first = served.http.get("/api/runs", params={"suite": "nightly"}).json()
        status = served.ended(worse["run_id"])
        [flow_run] = flow_runs(served, worse["run_id"])
        of_it = {"artifacts": {"flow_run_id": {"any_": [flow_run["id"]]}}}
        [artifact] = prefect.post("/artifacts/filter", json=of_it).json()

    assert (first["gate"], first["origin"], status["gate"]) == ("pass", "schedule", "fail")
    assert status["models"][0]["baseline"]["run_id"] == first["run_id"]
    # Cases 0, 1 and 10 to 19 sort before "2".
    assert "fell 60.0 points, from 100.0% to 40.0%" in alert["message"]
    assert "got: no" in alert["message"]
    assert f"{served.url}/" in alert["message"] and worse["run_id"] in alert["message"]
    assert flow_run["auto_scheduled"] and flow_run["state_type"] == "FAILED"
    assert "fell 60.0 points" in artifact["data"]
    assert not site.told("nightly: passed")


def test_each_senders_event_yields_one_finished_run_even_as_fifty_copies(site, served):
    site.provider.fail("acme/mlflow-v1", 404)
    with ThreadPoolExecutor(50) as threads:
        copies = [event("github", "acme/github") for _ in range(50)]
        flood = list(threads.map(lambda copy: served.http.post(**copy), copies))
    answers = [served.http.post(**event(s, f"acme/{s}")) for s in ("huggingface", "mlflow")]
    sample = command(served, "trigger", "service.yaml", "standard", "acme/standard", "v1",
                     "--url", served.url, "--json")  # fmt: skip
    # This one's endpoint comes up only after its flow has begun to ask.
    servers.wait_until(lambda: site.provider.asked("acme/mlflow-v1"), 300)
    site.provider.on("acme/mlflow-v1", "yes")

    assert Counter(answer.status_code for answer in flood) == {202: 1, 200: 49}
    assert [answer.status_code for answer in answers] == [202, 202]
    said = [flood[0].json(), *(answer.json() for answer in answers), json.loads(sample.stdout)]
    for source, delivery in zip(SOURCES, said, strict=True):
        run = served.ended(*delivery["run_ids"])
        [model] = run["models"]
        assert (run["status"], run["origin"], model["passed"]) == ("complete", "trigger", 20)
        assert model["name"] == f"openai/acme/{source}-v1"
        assert len(site.told(f"acme/{source} v1")) == 1
    assert len(served.http.get("/api/runs", params={"suite": "qa"}).json()) == 4
    # The trial, and the 20 cases.
    assert len(site.provider.asked("acme/github-v1")) == 21


def test_a_remote_run_exits_with_its_gate_and_never_sees_another_suites_key(site, served):
    site.provider.on("bare", lambda asked: "no" if asked.text.startswith("7:") else None)

    ended = command(served, "run", "bare", "--remote", served.url, "--tag", "ci")

    assert ended.returncode == 1, ended.stderr
    assert "19 of 20" in ended.stdout
    assert {r.headers.get("Authorization") for r in site.provider.asked("bare")} == {None}

    site.suite("bare", model="bare", gate={"min_pass_rate": 0.9})
    queued = served.http.post("/api/rescorings", json={"suite": "bare", "since": "2020-01-01"})

    assert served.ended(queued.json()["rescoring_id"], "rescorings")["state"] == "passed"
    run = served.http.get("/api/runs/bare/latest").json()
    assert (run["gate"], run["tags"], len(site.provider.asked("bare"))) == ("pass", ["ci"], 20)


def test_a_run_from_the_same_folder_uses_the_services_prefect_server(served):
    ended = command(served, "run", "keyed", "--store", "elsewhere", "--json")

    assert ended.returncode == 0, ended.stderr
    with served.prefect() as prefect:
        named = {"flows": {"name": {"any_": ["evaluate"]}}}
        assert len(prefect.post("/flow_runs/filter", json=named).json()) == 1
        assert httpx.post(f"{prefect.base_url}flows/filter").status_code == 401
        assert str(prefect.base_url).removesuffix("/api/") in served.log.read_text()


def test_a_killed_service_finishes_its_run_when_it_is_started_again(site, served):
    provider, held = site.provider, [True]

    async def slowly(_):
        while held and len(provider.asked("slow")) > 10:  # noqa: ASYNC110
            await asyncio.sleep(0.05)

    provider.on("slow", slowly)
    release = event("github", "acme/before-the-kill")
    [released] = served.http.post(**release).json()["run_ids"]
    run_id = served.http.post("/api/runs", json={"suite": "slow"}).json()["run_id"]
    servers.wait_until(lambda: len(provider.asked("slow")) == 11, 300)
    with served.prefect() as prefect:
        prefect.post(
            f"/deployments/{schedules(prefect)['schedule.nightly']['id']}/pause_deployment"
        )
    children = descendants(served.process.pid)

    served.process.send_signal(signal.SIGKILL)
    servers.wait_until(lambda: not any(map(alive, children)), 60)
    held.clear()
    served.start()

    run = served.ended(run_id)
    assert (run["state"], run["status"], run["models"][0]["passed"]) == ("passed", "complete", 20)
    # Only the request that was in flight is sent twice.
    assert len(provider.asked("slow")) == 21
    again = served.http.post(**release)
    assert (again.status_code, again.json()["run_ids"]) == (200, [released])
    assert served.ended(released)["status"] == "complete"
    with served.prefect() as prefect:
        kept = schedules(prefect)
    assert sorted(kept) == ["schedule.keyed", "schedule.nightly"]
    assert [each["active"] for each in kept["schedule.keyed"]["schedules"]] == [True]
    assert (kept["schedule.keyed"]["paused"], kept["schedule.nightly"]["paused"]) == (False, True)


def test_a_flow_whose_process_is_killed_is_resumed(site, served):
    folder = site.suite("slow", models=[{"python": "dies.py:answer"}], cases=2)
    (folder / "dies.py").write_text(
        "import os, pathlib\n"
        "def answer(messages, case):\n"
        "    if not (mark := pathlib.Path(__file__).with_suffix('.died')).exists():\n"
        "        mark.touch()\n"
        "        os.kill(os.getpid(), 9)\n"
        "    return 'yes'\n"
    )

    run = served.ended(served.http.post("/api/runs", json={"suite": "slow"}).json()["run_id"])
    site.suite("slow", models=[site.provider.model("slow", concurrency=1)])

    assert (folder / "dies.died").exists()
    assert (run["state"], run["models"][0]["passed"]) == ("passed", 2)
