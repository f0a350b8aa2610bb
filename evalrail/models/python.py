"""A Python function as a model: `answer(messages, case)`, plain or async."""

import json
from typing import Any

import polars as pl

from evalrail.files.functions import Function
from evalrail.models.calling import called, described
from evalrail.models.failure import Failure, Kind
from evalrail.models.own import completed, openings, reply_from
from evalrail.models.source import Exchange, Source
from evalrail.models.spec import Endpoint
from evalrail.schemas.case import Case
from evalrail.schemas.keys import to_json
from evalrail.schemas.reply import Reply


class PythonModel(Source):
    def __init__(self, endpoint: Endpoint, label: str, function: Function) -> None:
        super().__init__(endpoint, label)
        self._function = function

    def identity(self) -> Any:
        function = self._function
        # Closures and bound methods share their source, so only the name tells them apart.
        return function.source if function.in_file else [function.source, self.label]

    def reads(self) -> None:
        return None

    def connect(self) -> None:
        _ = self._function.call

    def bodies(self, planned: pl.DataFrame) -> pl.Series:
        return openings(planned)

    async def send(self, body: str) -> Exchange:
        request, answer = json.loads(body), self._function.call
        try:
            result = await called(answer, request["messages"], Case(request["case"]))
        except (Exception, SystemExit) as error:
            passing = isinstance(error, ConnectionError | TimeoutError)
            message = f"{self._function} raised {described(error)}"
            raise Failure(Kind.TRANSIENT if passing else Kind.REJECTED, message) from None
        if result is None:
            raise Failure(Kind.REJECTED, f"{self._function} returned None, not text or a Reply")
        own = isinstance(result, Reply)
        try:
            reply = completed(result.model_copy(deep=True)) if own else reply_from({"text": result})
        except ValueError:
            message = f"{self._function} returned a {type(result).__name__}, not text or a Reply"
            raise Failure(Kind.REJECTED, message) from None
        return Exchange(reply, to_json(reply.model_dump(exclude_none=True)))
