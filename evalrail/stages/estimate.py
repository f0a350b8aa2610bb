"""What a suite would send and cost, without sending anything."""

from typing import Any

import orjson
import polars as pl

from evalrail.errors import MissingKeyError
from evalrail.judge.judge import unanswered
from evalrail.models.source import Source
from evalrail.models.tokens import count_request_tokens
from evalrail.schemas.estimate import Check, Estimate
from evalrail.stages.begin import rehearse
from evalrail.stages.gate_checks import gate_warnings
from evalrail.stages.plan import Plan
from evalrail.stages.requests import planned, prompted

# Tokens are counted on a seeded sample of this many cases, and scaled.
SAMPLE = 2000


def check(plan: Plan) -> Check:
    """Raise InputError for all that would stop a run, except that a missing key only warns."""
    job, suite = plan.job, plan.suite
    warnings = plan.validator.validate(remember=False).warnings
    warnings += gate_warnings(job, plan.cases)
    for source in filter(None, [*job.sources.values(), job.judge]):
        try:
            job.connect(source)
        except MissingKeyError as error:
            warnings.append(str(error))
    sample = plan.cases.sample(min(SAMPLE, plan.cases.height), seed=0)
    count = plan.cases.height * suite.repeats
    models = []
    for name, source in job.sources.items():
        reusable = rehearse(plan, name)
        first = planned(prompted(job, name, plan.cases.head(1)), name, 1)
        request = orjson.loads(source.scrubber.text(source.bodies(first)[0]))
        prompts = prompted(job, name, sample)["prompt"]
        models.append(estimate_of(source, count, prompts, 0, reusable=reusable, request=request))
    judge = None
    if suite.judge and job.judge:
        # At worst every reply fails the rules, and is as long as its model allows.
        blank = unanswered(sample)
        longest = [source.most_output or 0 for source in job.sources.values()]
        replies = sum(longest) / len(longest)
        judge = estimate_of(job.judge, count * len(models), suite.judge.prompts(blank), replies)
    return Check(
        suite=suite.name, cases=plan.cases.height, models=models, judge=judge, warnings=warnings
    )


def estimate_of(
    source: Source, count: int, prompts: pl.Series, more_input: float, **known: Any
) -> Estimate:
    if not source.paid:
        return Estimate(name=source.label, requests=0, min_cost_usd=0, max_cost_usd=0, **known)
    each = count_request_tokens(prompts) / len(prompts) + more_input
    least, most = source.tariff.cost(each, 0), source.tariff.cost(each, source.most_output)
    return Estimate(
        name=source.label,
        requests=count,
        input_tokens=round(each * count),
        max_output_tokens=source.most_output and source.most_output * count,
        min_cost_usd=least and least * count,
        max_cost_usd=most and most * count,
        **known,
    )
