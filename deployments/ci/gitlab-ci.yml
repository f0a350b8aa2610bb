# Include this in .gitlab-ci.yml, and keep the job that suits you.
# Exit codes: 0 passed, 1 a gate failed, 2 bad input or settings, 3 no verdict.
.evalrail:
  image: python:3.11
  timeout: 1h
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  before_script:
    # EVALRAIL_PACKAGE is what pip should install evalrail from: a Git URL, a wheel or a folder.
    - pip install "$EVALRAIL_PACKAGE"

# Runs the suite as this commit has it. Set EVALRAIL_STORE, AWS_* and the models' keys.
evals:
  extends: .evalrail
  script:
    - evalrail run evals/suite.yaml --tag "ci:$CI_COMMIT_SHA"

# Has a service run its own copy of a suite. Set EVALRAIL_URL and EVALRAIL_API_TOKEN.
evals-remote:
  extends: .evalrail
  variables:
    GIT_STRATEGY: none
  script:
    - evalrail run support-qa --remote "$EVALRAIL_URL" --tag "ci:$CI_COMMIT_SHA"
