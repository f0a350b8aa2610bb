"""`evalrail serve`: the REST API, the webhooks, health and metrics."""
