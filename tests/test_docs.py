"""The docs say what the code does."""

import re
import runpy
from pathlib import Path

import pytest

import evalrail

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_between_pages_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text())
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_command_reference_is_current():
    generated = runpy.run_path(ROOT / "docs" / "generate.py")["commands"]()

    assert (ROOT / "docs" / "commands.md").read_text() == generated, "Run docs/generate.py."


def test_every_key_of_a_suite_and_every_public_name_is_documented():
    suite, python = ((ROOT / "docs" / name).read_text() for name in ("suite.md", "python.md"))

    assert [key for key in evalrail.Suite.model_fields if f"`{key}`" not in suite] == []
    assert [name for name in evalrail.__all__ if f"{name}`" not in python] == []


def test_the_python_example_runs(project):
    names = {}

    exec(blocks("docs/python.md", "python")[0], names)

    assert names["second"].run_id == names["first"].run_id


def test_the_readmes_suite_checks(project, cli):
    (project / "suite.yaml").write_text(blocks("README.md", "yaml")[0])
    (project / "cases.csv").write_text("question,answer\nWhat is the capital of Peru?,Lima\n")

    assert cli("check", "suite.yaml", "--json").json["models"][0]["max_cost_usd"] > 0
