# Copy to .github/workflows/evals.yml, and keep the job that suits you.
# Exit codes: 0 passed, 1 a gate failed, 2 bad input or settings, 3 no verdict.
name: evals

on:
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

env:
  # What pip should install evalrail from: a Git URL, a wheel or a folder.
  EVALRAIL_PACKAGE: ${{ vars.EVALRAIL_PACKAGE }}

jobs:
  # Runs the suite as this commit has it. The bucket holds the pinned baseline.
  here:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - run: pip install "$EVALRAIL_PACKAGE"
      # The report goes to the job's summary, and the step still ends with the run's exit code.
      - run: |
          evalrail run evals/suite.yaml --tag "ci:$GITHUB_SHA" --json > run.json || code=$?
          if id=$(jq -er .run_id run.json); then evalrail report "$id" -o report.md; fi
          exit "${code:-0}"
        env:
          EVALRAIL_STORE: ${{ vars.EVALRAIL_STORE }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}

  # Has a service run its own copy of a suite, so that CI holds no model's key.
  remote:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - run: pip install "$EVALRAIL_PACKAGE"
      - run: evalrail run support-qa --remote "$EVALRAIL_URL" --tag "ci:$GITHUB_SHA"
        env:
          EVALRAIL_URL: ${{ vars.EVALRAIL_URL }}
          EVALRAIL_API_TOKEN: ${{ secrets.EVALRAIL_API_TOKEN }}
