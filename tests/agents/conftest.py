from tests.stages import below_the_flow  # noqa: F401
