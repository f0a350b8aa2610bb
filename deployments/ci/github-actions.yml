# Copy to .github/workflows/evals.yml, and keep the job that suits you.
# Exit codes: 0 passed, 1 a gate failed, 2 bad input or settings, 3 no verdict.
name: evals

on:
  pull_request:
  push: {branches: [main]}
  workflow_dispatch:

permissions:
  contents: read

env:
  # Where pip gets evalrail: the git+https:// URL of a repository, or the URL of a wheel.
  EVALRAIL_PACKAGE: ${{ vars.EVALRAIL_PACKAGE }}

jobs:
  # Runs the suite as this commit has it. On main, the run is pinned in the bucket as the baseline
  # of later pull requests. Those from forks get no secrets, so they are left out.
  here:
    if: ${{ !github.event.pull_request.head.repo.fork }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      # These are the extras that a suite can call for. Drop those that yours does not.
      - run: pip install "evalrail[huggingface,math,metrics] @ ${EVALRAIL_PACKAGE:?}"
      # The report goes to the job's summary, and a pull request ends with the run's exit code.
      - run: |
          evalrail run evals/suite.yaml --tag "ci:$GITHUB_SHA" --json > run.json || code=$?
          id=$(jq -er .run_id run.json) || exit "${code:-2}"
          evalrail show "$id" || true
          evalrail report "$id" -o report.md || true
          if [ "$GITHUB_REF" = refs/heads/main ]; then evalrail pin "$id"; else exit "${code:-0}"; fi
        env:
          EVALRAIL_STORE: ${{ vars.EVALRAIL_STORE }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}

  # Has a service run its own copy of a suite, so that CI holds no model's key.
  remote:
    if: ${{ !github.event.pull_request.head.repo.fork }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - run: pip install "evalrail @ ${EVALRAIL_PACKAGE:?}"
      - run: evalrail run support-qa --remote "$EVALRAIL_URL" --tag "ci:$GITHUB_SHA"
        env:
          EVALRAIL_URL: ${{ vars.EVALRAIL_URL }}
          EVALRAIL_API_TOKEN: ${{ secrets.EVALRAIL_API_TOKEN }}
