"""Prefect tasks: one for each stage, each a thin shell over a plain function."""
