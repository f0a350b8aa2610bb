"""The process in which Great Expectations runs. checker.py starts it and says why.

It reads pickled requests from its parent until that closes the pipe, and imports nothing of ours.
"""

import gc
import os
import pickle
import sys
from typing import Any


def check(table: bytes, checks: list[dict[str, Any]], shape: Any) -> list[dict[str, Any]]:
    """Return `success`, `result` and `raised` for each check, or one reason why none was run."""
    import great_expectations as gx
    import pyarrow as pa
    from great_expectations.data_context.types import base
    from great_expectations.expectations import registry

    # The default settings would make a folder for a documentation site.
    config = base.DataContextConfig(
        store_backend_defaults=base.InMemoryStoreBackendDefaults(),
        progress_bars=base.ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    context = gx.get_context(config, mode="ephemeral")
    known, built = registry.list_registered_expectation_implementations(), []
    for arguments in checks:
        if (name := arguments.pop("type")) not in known:
            return [{"name": name, "known": known}]
        try:
            built.append(registry.get_expectation_impl(name)(**arguments))
        except (ValueError, TypeError) as error:
            wrong = error.errors() if hasattr(error, "errors") else []
            said = "; ".join(f"{problem['loc'][0]}: {problem['msg']}" for problem in wrong)
            return [{"name": name, "refused": said or str(error)}]
    suite = gx.ExpectationSuite("cases", built)
    asset = context.data_sources.add_pandas("cases").add_dataframe_asset("cases")
    frame = pa.ipc.open_stream(table).read_pandas()
    batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": frame})
    results = batch.validate(suite, result_format=shape).results
    # Results come back grouped by column, not in the order given.
    by_type = {r.expectation_config.type: r for r in results if r.expectation_config}
    return [_plain(by_type[expectation.expectation_type]) for expectation in suite.expectations]


def _plain(result: Any) -> dict[str, Any]:
    # An error is given for the whole check, or for each of its metrics.
    infos = [result.exception_info, *result.exception_info.values()]
    reasons = (info.get("exception_message") for info in infos if hasattr(info, "get"))
    return {
        "success": bool(result.success),
        "result": result.to_json_dict()["result"],
        "raised": next(filter(None, reasons), None),
    }


def serve() -> None:
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    gc.disable()
    import great_expectations  # noqa: F401

    gc.freeze()
    gc.enable()
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        try:
            answer = check(*pickle.load(sys.stdin.buffer))
        except Exception as error:
            answer = [{"success": False, "result": {}, "raised": repr(error)}]
        pickle.dump(answer, answers)
        answers.flush()
    os._exit(0)


if __name__ == "__main__":
    serve()
