"""The five stages as plain functions. The tasks run them under Prefect; previews call them bare."""
