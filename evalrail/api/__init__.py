"""The Python API. It imports the flows, and so Prefect, only when it runs one."""
