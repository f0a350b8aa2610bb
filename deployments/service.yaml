# A service for the example suite, which needs no model's key. docs/service.md has every setting.
#   RELEASE_SECRET=any-text NOTIFY_URL=json://127.0.0.1:9000 evalrail serve deployments/service.yaml
name: example
store: ${EVALRAIL_STORE:-../.evalrail}
url: ${EVALRAIL_URL:-http://127.0.0.1:8400}     # where the links in notifications lead
work_pool: ${EVALRAIL_WORK_POOL:-}              # with none, the service runs the flows itself

suites:
  - ../datasets/support/suite.yaml

schedules:
  - {suite: support-qa, cron: "0 2 * * *", timezone: UTC}

triggers:
  # To try it: evalrail trigger deployments/service.yaml releases acme/support v2
  - name: releases
    source: github
    secret_env: RELEASE_SECRET
    match: acme/*
    suites: [support-qa]
    wait: 30m
    model:
      model: "hosted_vllm/{{ name }}-{{ version }}"
      api_base: ${VLLM_URL:-http://127.0.0.1:8000/v1}
      params: {max_tokens: 256}

notify:
  - {url_env: NOTIFY_URL, daily: "09:00"}
