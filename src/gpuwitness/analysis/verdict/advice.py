"""Remedies that follow from the whole run, and not from one rule's finding. They change no verdict."""

import json
import math
import posixpath
import re
import shlex
from collections.abc import Iterator

from msgspec.structs import replace

from gpuwitness.analysis.verdict.decide import Decision, decide, worst
from gpuwitness.analysis.verdict.facts import GpuFacts, RunFacts
from gpuwitness.evidence.job import Job
from gpuwitness.report import Reason
from gpuwitness.report.notes import note

_NOT_FOUND = "no_gpu", "no_gpu_work", "hidden_job"
_UNDER_SLURM = (
    "Slurm's daemon starts the tasks of {program}, perhaps on another machine. "
    "Put gpuwitness inside: srun [OPTION]... gpuwitness run -- JOB"
)
_INTERPRETER = re.compile(r"(python[\w.]*|julia|javaw?|node|dotnet|matlab)(\.exe)?", re.IGNORECASE)
_MOST_BUDGET_PERCENT = 50
"""More than this is a game or a rendering, and no everyday desktop."""


def advised(run: RunFacts, job: Job | None, decision: Decision) -> Decision:
    if job is None or decision.verdict == "exclusive":
        return decision
    program = posixpath.basename(job.command[0]) if job.command else ""
    if program in ("srun", "sbatch") and not any(gpu.window for gpu in run.gpus):
        remedy = _UNDER_SLURM.format(program=program)
        reasons = [replace(r, remedy=remedy) if r.code in _NOT_FOUND else r for r in decision.reasons]
        return decision._replace(reasons=reasons)
    return decision._replace(notes=[*decision.notes, *_excuse_for_desktop(run, decision)])


def _excuse_for_desktop(run: RunFacts, decision: Decision) -> Iterator[Reason]:
    """Judges the run again with those programs as display, and speaks only if that helps."""
    judged, rules = [gpu for gpu in decision.by_gpu if gpu.window], run.options
    names = sorted({name for gpu in judged for name in _desktop_programs(gpu)} - set(rules.display))
    if not (names or any(reason.code == "display_over_budget" for reason in decision.reasons)):
        return
    analysis, rules = judged[0].ids.analysis, replace(rules, display=(*rules.display, *names))
    again = RunFacts(analysis, rules)
    options = [f"--display {shlex.quote(name)}" for name in names]
    keys = [f"display = {json.dumps(rules.display, ensure_ascii=False)}"] if names else []
    uuids = {gpu.ids.uuid for gpu in judged}
    percent = max(_display_percent(gpu) for gpu in again.gpus if gpu.ids.uuid in uuids)
    if rules.display_budget_percent < percent < _MOST_BUDGET_PERCENT:
        budget = 5 * (math.floor(percent / 5) + 1)
        again = RunFacts(analysis, replace(rules, display_budget_percent=budget))
        options.append(f"--display-budget {budget}")
        keys.append(f"display-budget = {budget}")
    verdict = decide(again).verdict
    if verdict and decision.verdict and worst([verdict, decision.verdict]) != verdict:
        file = rules.file or "~/.config/gpuwitness/config.toml"
        file = f"[tool.gpuwitness] of {file}" if file.endswith("pyproject.toml") else file
        yield note("desktop", verdict=verdict, options=" ".join(options), keys=" and ".join(keys), file=file)


def _desktop_programs(gpu: GpuFacts) -> Iterator[str]:
    """On Linux those with a graphics context. Windows does not say that, so there its own that worked.

    Never a name that a compute job is likely to have, since the excuse is meant to be kept.
    """
    ids = gpu.ids
    of_job = {name for owner in ids.job_owners for name in ids.names(owner)}
    on_other_engines = {owner for _, owner in gpu.device.other_engines.work}
    for owner in dict.fromkeys([*ids.owners, *on_other_engines]):
        if gpu.is_excused(owner) or ids.belongs(owner) is not False:
            continue
        if client := ids.clients.get(owner):
            has_worked = gpu.neighbours.worked(owner) or owner in on_other_engines
            draws = has_worked and not (client.may_be_ours or client.encloses_us)
        else:
            draws = bool((lifetime := ids.lifetime(owner)) and "graphics" in lifetime.kinds)
        name = ids.identify(owner).name
        if draws and name and name not in of_job and not _INTERPRETER.fullmatch(name):
            yield name


def _display_percent(gpu: GpuFacts) -> float:
    return max(gpu.neighbours.display_peak_percent or 0, gpu.neighbours.display_window_percent)
