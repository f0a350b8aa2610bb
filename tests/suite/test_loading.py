"""Reading a suite file."""

import os

import pytest

from evalrail import EvalrailError, Suite
from evalrail.suite import Grading

LEAST = "dataset: cases.jsonl\nmodels: [openai/a]\n"


@pytest.fixture
def load(tmp_path):
    def load(text, name="suite.yaml", **options):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        return Suite.load(tmp_path / name, **options)

    return load


def test_a_suite_is_named_after_its_file_or_its_folder(load):
    assert load(LEAST, "billing.yaml").name == "billing"
    assert load(LEAST, "support/suite.yaml").name == "support"


def test_extends_merges_maps_replaces_lists_and_keeps_each_files_paths(load, tmp_path):
    (tmp_path / "system.txt").write_text("From the base.")
    base = "prompt: {system_file: system.txt}\nparams: {seed: 1, top_p: 0.90}\nscorers: [exact]"
    (tmp_path / "base.yaml").write_text(LEAST + base)

    suite = load(
        "extends: ../base.yaml\nparams: {seed: 2}\nscorers: [contains]\n"
        "prompt: 'Q: {{ input }}'\ndataset: {where: {topic: tax}}",
        "team/suite.yaml",
    )

    assert suite.params == {"seed": 2, "top_p": 0.9}
    assert [scorer.type for scorer in suite.scorers] == ["contains"]
    assert (suite.prompt.system, suite.prompt.user) == ("From the base.", "Q: {{ input }}")
    assert os.path.normpath(suite.dataset.path) == str(tmp_path / "cases.jsonl")


def test_a_models_own_params_and_prompt_win(load):
    suite = load(
        "dataset: c.jsonl\nparams: {seed: 1, top_p: 1}\nprompt: {system: A, user: B}\n"
        "models: [{model: openai/a, params: {seed: 2}, prompt: {system: C}}]"
    )

    [model] = suite.resolved_models().values()
    assert model.params == {"seed": 2, "top_p": 1}
    assert (model.prompt.system, model.prompt.user) == ("C", "B")


@pytest.mark.parametrize(
    ("override", "read", "value"),
    [
        ("params.max_tokens=64", lambda s: s.params["max_tokens"], 64),
        ("params.stop=[END, no]", lambda s: s.params["stop"], ["END", "no"]),
        (
            "prompt.system=Answer: briefly # always",
            lambda s: s.prompt.system,
            "Answer: briefly # always",
        ),
        ("prompt.user={{ input }} {{ input }}", lambda s: s.prompt.user, "{{ input }} {{ input }}"),
        ("models[0].concurrency=2", lambda s: s.models[0].concurrency, 2),
        ("judge=null", lambda s: s.judge, None),
    ],
)
def test_set_changes_one_key(load, override, read, value):
    written = LEAST + "judge: openai/j\nprompt: {system_file: absent.txt}"

    assert read(load(written, overrides=["prompt.system=x", override])) == value


def test_model_picks_by_name_and_needs_no_other_models_variables(load):
    text = (
        "dataset: c.jsonl\nmodels: [{name: a, model: openai/x}, {name: b, model: '${UNSET_HERE}'}]"
    )

    picked = load(text, models=["a", "anthropic/new"]).resolved_models()

    assert {name: m.model for name, m in picked.items()} == {
        "a": "openai/x",
        "anthropic/new": "anthropic/new",
    }


def test_variables_come_from_the_environment_and_then_from_dotenv(load, tmp_path, monkeypatch):
    monkeypatch.setenv("FIRST", "environment")
    (tmp_path / ".env").write_bytes(b"\xef\xbb\xbfSECOND='file'\r\nFIRST=file\r\n")

    suite = load(LEAST + "prompt: {system: '${FIRST} ${SECOND} ${THIRD:-default} $${FIRST} $5'}")

    assert suite.prompt.system == "environment file default ${FIRST} $5"


def test_one_suites_dotenv_never_reaches_the_next(load, tmp_path):
    (tmp_path / ".env").write_text("PRIVATE_KEY_OF_A=secret")
    load(LEAST)
    assert "PRIVATE_KEY_OF_A" in os.environ

    load(LEAST, "other/suite.yaml")

    assert "PRIVATE_KEY_OF_A" not in os.environ


def test_inline_cases_are_data_and_hold_no_variables(load):
    from evalrail.cases import read_cases

    suite = load("models: [openai/a]\ndataset: [{input: 'What is ${HOME}?', expected: 1.10}]")

    assert read_cases(suite.dataset).frame.select("input", "expected").row(0) == (
        "What is ${HOME}?",
        ["1.10"],
    )


def test_grading_loads_without_the_models_variables(tmp_path):
    (tmp_path / "s.yaml").write_text("models: ['${UNSET_HERE}']\nscorers: [exact]")

    assert len(Grading.load(tmp_path / "s.yaml").scorers) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            LEAST + "scorer: [exact]",
            'suite.yaml: there is no key "scorer". Did you mean "scorers"?',
        ),
        (
            LEAST + "scorers: [exact, numerc]",
            'scorers[1]: there is no scorer "numerc". Did you mean "numeric"?',
        ),
        ("dataset: c.jsonl", "suite.yaml: models: this key is required."),
        (LEAST + "repeats: 0", "repeats: this should be greater than or equal to 1."),
        (
            LEAST + "gate: {min_pass_rate: 85}",
            "gate.min_pass_rate: this should be less than or equal to 1.",
        ),
        (LEAST + "repeats: 1\nrepeats: 2", 'line 4: the key "repeats" is also on line 3.'),
        (LEAST + "prompt: '{{ input'", "prompt.user: this is not a valid template"),
        (LEAST + "params: {n: 3}", '"n" cannot be a param. Use `repeats`.'),
        (LEAST + "judge: '${UNSET_HERE}'", "judge: UNSET_HERE is not set."),
        (LEAST + "extends: suite.yaml", "extends leads back to this file"),
        ("dataset: c.jsonl\nmodels: [openai/a, openai/a]", 'two are called "openai/a"'),
        ("dataset: c.jsonl\nmodels: [{name: a}]", "models[0]: give exactly one of model,"),
        (
            "dataset: c.jsonl\nmodels: [{model: a, api_base: 'localhost:80'}]",
            "models[0].api_base: this should be a URL",
        ),
        ("dataset: c.jsonl\nmodels: [{model: a, api_key_env: sk-123}]", "not the key itself"),
        ("- a list", "a suite is a mapping"),
    ],
)
def test_a_wrong_suite_gets_its_place_and_its_mend(load, text, message):
    with pytest.raises(EvalrailError) as raised:
        load(text)

    assert message in str(raised.value)
    assert "sk-123" not in str(raised.value)
