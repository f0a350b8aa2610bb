# Build from the repository's root: docker build -f deployments/Dockerfile -t evalrail .
FROM python:3.11-slim

# Any suite can run with all of them. For a smaller image: --build-arg EXTRAS=math,sql
ARG EXTRAS=all

WORKDIR /app
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY datasets datasets
COPY evalrail evalrail
RUN pip install --no-cache-dir -c constraints.txt ".[$EXTRAS]" && rm -r evalrail
COPY deployments/service.yaml deployments/

RUN useradd --create-home evalrail && install -d -o evalrail .evalrail
USER evalrail
ENV DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false

EXPOSE 8400
CMD ["evalrail", "serve", "deployments/service.yaml", "--host", "0.0.0.0"]
