"""The source that answers for each kind of model."""

from evalrail.models.source import Source
from evalrail.models.spec import Endpoint


def source_for(endpoint: Endpoint, label: str, deterministic: bool) -> Source:
    """With `deterministic`, temperature defaults to 0. Messages name the model by `label`."""
    if endpoint.recorded:
        from evalrail.models.recorded import Recorded

        return Recorded(endpoint, label, endpoint.recorded)
    if endpoint.python:
        from evalrail.models.python import PythonModel

        return PythonModel(endpoint, label, endpoint.python)
    if endpoint.http:
        from evalrail.models.http import HttpModel

        return HttpModel(endpoint, label, endpoint.http)
    from evalrail.models.chat import Chat

    return Chat(endpoint, label, deterministic)
