"""Pydantic records and Arrow schemas: the shapes that every other part agrees on."""
