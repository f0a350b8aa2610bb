"""The first stage: validate the cases, try every request on paper, and freeze the run."""

import json
import subprocess
from datetime import UTC, datetime
from pathlib import Path

from evalrail.cases.variants import from_originals
from evalrail.models.recorded import Recorded
from evalrail.models.secrets import redact
from evalrail.schemas.keys import digest, to_json
from evalrail.schemas.run import Manifest, ModelRecord
from evalrail.stages.job import Job
from evalrail.stages.plan import Plan
from evalrail.stages.requests import model_requests, planned, prompted
from evalrail.store.cases import describe


def begin(job: Job, run_id: str) -> tuple[Manifest, bool]:
    """Return the run, new or resumed, and whether its cases had been validated before."""
    cached = not job.plan or job.plan.validator.stored is not None
    run = _create(job.plan, run_id) if job.plan else job.run(run_id)
    job.progress.started(run_id, resumed=not job.plan)
    job.plan = None
    for name in job.models:
        variants = run.variants.count if run.variants else 0
        job.progress.expect(name, (run.cases.count + variants) * run.repeats)
    return run, cached


def _create(plan: Plan, run_id: str) -> Manifest:
    job, suite, options = plan.job, plan.suite, plan.options
    validation = plan.validator.validate()
    for warning in (*validation.warnings, *plan.warnings()):
        job.progress.note(warning)
    for name in job.models:
        found = rehearse(plan, name)
        if found and not reuses(job, name, options.reuse, options.origin):
            job.progress.note(
                f"{name}: --reuse would take {found:,} of its replies from the store."
            )
    reworded = [paraphraser.variants(run_id) for paraphraser in plan.paraphrasers.values()]
    variants = from_originals([plan.rewrites, *reworded], plan.cases) if reworded else plan.rewrites
    file = suite.file
    run = Manifest(
        run_id=run_id,
        suite=suite.name,
        started_at=datetime.now(UTC),
        origin=options.origin,
        tags=options.tags,
        git_commit=_git_commit(file.path.parent if file else Path.cwd()),
        partial=options.partial,
        reuse=options.reuse,
        fresh=job.fresh,
        cases=plan.frozen,
        variants=describe(variants) if variants.height else None,
        perturb=[kind.title for kind in suite.perturb],
        validation=validation,
        models=[model_record(job, name) for name in job.models],
        repeats=suite.repeats,
        shard_size=plan.shard_size,
        settings=suite.record(),
        suite_path=file and str(file.path),
        overrides=[override.partition("=")[0] for override in file.overrides] if file else [],
    )
    job.store.cases.write(run.cases, plan.cases, run_id)
    if run.variants:
        job.store.cases.write(run.variants, variants, run_id)
    job.store.runs.create(run)
    return run


def rehearse(plan: Plan, name: str) -> int:
    """Build all of a model's requests, so that none fails later. Return how many are stored."""
    job, source, repeats = plan.job, plan.job.sources[name], plan.suite.repeats
    if isinstance(source, Recorded):
        source.check_covers(name, plan.cases["id"])
        if plan.rewrites.height:
            source.check_covers(name, plan.rewrites["id"])
    source.toolbox.load()
    by_hand = plan.options.origin == "command" and not job.fresh
    seen_before = by_hand and source.paid and job.store.reuse.has_any(source.key)
    found = 0
    size = max(1, 50_000 // repeats)
    for cases in (*plan.cases.iter_slices(size), *plan.rewrites.iter_slices(size)):
        if seen_before:
            keys = model_requests(job, name, cases, repeats)["request_key"]
            stored = job.store.reuse.find(source.key, keys)["request_key"]
            found += int(keys.is_in(stored.implode()).sum())
        else:
            source.bodies(planned(prompted(job, name, cases), name, 1))
    return found


def reuses(job: Job, name: str, asked: bool, origin: str) -> bool:
    """A model is asked again unless the user says that it is fixed. Unattended runs always ask."""
    return origin == "command" and not job.fresh and (asked or bool(job.models[name].revision))


def model_record(job: Job, name: str) -> ModelRecord:
    model, source = job.models[name], job.sources[name]
    preprocess = model.preprocess and model.preprocess.source
    reads, tools = source.reads(), source.toolbox.identity()
    shown = {"prompt": model.prompt.model_dump(exclude_none=True), "params": redact(model.params)}
    return ModelRecord(
        name=name,
        kind=model.kind,
        model=model.model,
        revision=model.revision,
        **json.loads(source.scrubber.text(to_json(shown))),
        reads=None if reads is None else sorted(reads | model.prompt.names),
        fingerprint=digest(source.identity(), model.revision, model.prompt, preprocess, *tools),
    )


def _git_commit(folder: Path) -> str | None:
    try:
        found = subprocess.run(["git", "rev-parse", "HEAD"], cwd=folder, capture_output=True)
    except OSError:
        return None
    return None if found.returncode else found.stdout.decode().strip()
