# Prefect on PostgreSQL, a bucket, the service and a worker.
# Put the variables that are marked with :? in deployments/.env, and then:
#   docker compose -f deployments/compose.yaml up --build
name: evalrail

x-evalrail: &evalrail
  build: {context: .., dockerfile: deployments/Dockerfile}
  init: true
  restart: unless-stopped

x-environment: &environment
  PREFECT_API_URL: http://prefect:4200/api
  PREFECT_API_AUTH_STRING: evalrail:${PREFECT_PASSWORD:?}
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_ACCESS_KEY_ID: evalrail
  AWS_SECRET_ACCESS_KEY: ${S3_PASSWORD:?}
  AWS_DEFAULT_REGION: us-east-1
  EVALRAIL_STORE: s3://evals/prod
  EVALRAIL_WORK_POOL: evalrail
  EVALRAIL_URL: ${EVALRAIL_URL:-http://127.0.0.1:8400}
  NOTIFY_URL: ${NOTIFY_URL:?}
  VLLM_URL: ${VLLM_URL:-}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, prefect]
      interval: 3s
      retries: 20

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command: mini -dir=/data -webdav=false -admin.ui=false
    environment:
      AWS_ACCESS_KEY_ID: evalrail
      AWS_SECRET_ACCESS_KEY: ${S3_PASSWORD:?}
    volumes: [s3:/data]

  # From evalrail's own image, so that the server and its clients are of one version.
  prefect:
    <<: *evalrail
    command: prefect server start --host 0.0.0.0
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect@postgres:5432/prefect
      # Not in the URL, where an @ or a / would break it.
      PGPASSWORD: ${POSTGRES_PASSWORD:?}
      PREFECT_SERVER_API_AUTH_STRING: evalrail:${PREFECT_PASSWORD:?}
      PREFECT_UI_API_URL: /api
      PREFECT_UI_STATIC_DIRECTORY: /home/evalrail/ui
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen("http://127.0.0.1:4200/api/health")
      interval: 5s
      retries: 30

  setup:
    <<: *evalrail
    restart: "no"
    environment: *environment
    command:
      - sh
      - -ec
      - |
        prefect work-pool inspect evalrail > /dev/null || prefect work-pool create evalrail --type process
        AWS_MAX_ATTEMPTS=10 python -c "
        import boto3
        s3 = boto3.client('s3')
        if 'evals' not in [bucket['Name'] for bucket in s3.list_buckets()['Buckets']]:
            s3.create_bucket(Bucket='evals')"
    depends_on:
      prefect: {condition: service_healthy}
      s3: {condition: service_started}

  service:
    <<: *evalrail
    environment:
      <<: *environment
      EVALRAIL_API_TOKEN: ${EVALRAIL_API_TOKEN:?}
      RELEASE_SECRET: ${RELEASE_SECRET:?}
    ports: ["127.0.0.1:8400:8400"]
    depends_on:
      setup: {condition: service_completed_successfully}

  # Models' keys belong in this one's environment.
  worker:
    <<: *evalrail
    command: prefect worker start --pool evalrail --limit 4
    environment:
      <<: *environment
      OPENAI_API_KEY: ${OPENAI_API_KEY:-}
    depends_on:
      setup: {condition: service_completed_successfully}

volumes:
  postgres:
  s3:
