"""A key is in nothing that a run writes or prints."""

import io
import json

import polars as pl
import pytest
from prefect import get_client

import evalrail
from evalrail.store import Store
from tests.provider import error

SECRETS = ["hdr-8f3a9c1e77", "qry/51d0+b2c4e9", "env-77c0de12ab34", "usr-0a1b2c3d", "set-4e5f6a7b"]


def all_written():
    objects = Store().objects
    for key in objects.list(""):
        data = objects.get(key)
        yield (
            pl.read_parquet(io.BytesIO(data)).write_ndjson()
            if key.endswith(".parquet")
            else data.decode()
        )


def prefect_records():
    with get_client(sync_client=True) as prefect:
        for path in ("/flow_runs/filter", "/task_runs/filter", "/logs/filter"):
            sort = "TIMESTAMP_DESC" if "logs" in path else "EXPECTED_START_TIME_DESC"
            yield prefect.request("POST", path, json={"sort": sort, "limit": 200}).text


def echoing(request):
    told = json.dumps([dict(request.headers), request.query, request.body])
    return error(401, f"Bad key in {told}") if "Case 1" in told else {"text": "yes", "echo": told}


@pytest.mark.parametrize("kind", ["auto", "litellm", "http"])
def test_no_key_is_stored_or_shown_even_when_the_provider_echoes_it(
    provider, suite, cli, project, kind
):
    header, _, variable, user, overridden = SECRETS
    (project / ".env").write_text(f"MY_VALUE={variable}")
    if kind == "http":
        url = f"http://me:{user}@127.0.0.1:{provider.port}/ask?sig=qry%2F51d0%2Bb2c4e9"
        body = {"q": "{{ input }}", "pass": "${MY_VALUE}"}
        model = {"http": {"url": url, "headers": {"X-Id": header}, "body": body, "answer": "text"}}
        provider.on("/ask", echoing)
    else:
        model = provider.model(client=kind, api_key_env="MY_VALUE", retries=0)
        model["api_base"] += "?sig=qry%2F51d0%2Bb2c4e9"
        model["params"] = {"extra_headers": {"X-Id": f"Token {header}"}}
        provider.on("m", lambda request: echoing(request) if "Case 1" in request.text else None)
    path = suite(right=2, models=[model])

    ran = cli("run", path, "--set", f"models.0.headers.X-More={overridden}")
    shown = cli("show", "latest", "--case", "c1")
    checked = cli("check", path)

    assert {header, overridden} <= set(" ".join(provider.requests[0].headers.values()).split())
    assert "[redacted]" in evalrail.load_run().results()["error"][1]
    everything = [ran.out, ran.err, shown.out, checked.out, *all_written(), *prefect_records()]
    for secret in (*SECRETS, "qry%2F51d0%2Bb2c4e9"):
        assert not any(secret in text for text in everything), secret


def test_variables_are_stored_unexpanded_beside_the_resolved_model(provider, suite, monkeypatch):
    monkeypatch.setenv("WHICH", "m")
    monkeypatch.setenv("LIMIT", "12")
    model = provider.model(model="openai/${WHICH}", params={"max_tokens": "${LIMIT}"})

    evalrail.run(suite(right=1, models=[model]))

    run = evalrail.load_run().manifest
    assert run.settings["models"][0]["model"] == "openai/${WHICH}"
    assert (run.models[0].model, run.models[0].params) == ("openai/m", {"max_tokens": 12})


def test_a_key_given_in_place_of_its_variable_is_not_shown(provider, suite, cli, monkeypatch):
    monkeypatch.setenv("GROQ", key := "gsk_" + "aB3" * 17)

    ended = cli("run", suite(right=1, models=[provider.model(api_key_env="${GROQ}")]))

    assert ended.code == 2
    assert "not the key itself" in ended.err
    assert key not in ended.err
