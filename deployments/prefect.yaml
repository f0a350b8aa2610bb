# Deployments for a work pool, for those who want schedules and no `evalrail serve`.
#   export EVALRAIL_PROJECT=$PWD        the folder that holds your suites, as the workers see it
#   prefect work-pool create evalrail --type process
#   prefect deploy --all --prefect-file deployments/prefect.yaml
#   prefect worker start --pool evalrail
name: evalrail

pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $EVALRAIL_PROJECT }}"

deployments:
  - name: nightly
    entrypoint: evalrail.flows.regression.regression
    parameters:
      service: {config: deployments/service.yaml}     # for its store, suites and notify
      suite: support-qa
    schedules:
      - {cron: "0 2 * * *", timezone: UTC}
    work_pool: {name: evalrail}

  - name: on-demand
    entrypoint: evalrail.flows.upkeep.rescoring
    parameters:
      service: {config: deployments/service.yaml}
      suite: support-qa
    work_pool: {name: evalrail}
