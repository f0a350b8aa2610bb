# Include this in .gitlab-ci.yml, and keep the job that suits you.
# Set EVALRAIL_PACKAGE to the git+https:// URL of evalrail's repository, or the URL of a wheel.
# Exit codes: 0 passed, 1 a gate failed, 2 bad input or settings, 3 no verdict.
.evalrail:
  image: python:3.11
  timeout: 1h
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH

# Runs the suite as this commit has it. Set EVALRAIL_STORE, AWS_* and the models' keys.
# On the default branch, the run is pinned as the baseline of later merge requests.
evals:
  extends: .evalrail
  script:
    # These are the extras that a suite can call for. Drop those that yours does not.
    - pip install "evalrail[huggingface,math,metrics] @ ${EVALRAIL_PACKAGE:?}"
    - evalrail run evals/suite.yaml --tag "ci:$CI_COMMIT_SHA" --json > run.json || code=$?
    - id=$(python -c 'import json; print(json.load(open("run.json")).get("run_id", ""))')
    - test -n "$id" || exit "${code:-2}"
    - evalrail show "$id" || true
    - evalrail report "$id" -o report.xml || true
    - if [ "$CI_COMMIT_BRANCH" = "$CI_DEFAULT_BRANCH" ]; then evalrail pin "$id"; else exit "${code:-0}"; fi
  artifacts:
    when: always
    reports: {junit: report.xml}

# Has a service run its own copy of a suite. Set EVALRAIL_URL and EVALRAIL_API_TOKEN.
evals-remote:
  extends: .evalrail
  variables:
    GIT_STRATEGY: none
  script:
    - pip install "evalrail @ ${EVALRAIL_PACKAGE:?}"
    - evalrail run support-qa --remote "$EVALRAIL_URL" --tag "ci:$CI_COMMIT_SHA"
