"""Remarks on what a verdict rests on. They do not change it."""

import math
import shlex

from gpuwitness.analysis.verdict.copies import COPY_BUDGET_PERCENT, OUTSIDE
from gpuwitness.analysis.verdict.facts import GpuFacts, RunFacts
from gpuwitness.analysis.verdict.rule import Found, note, when


@note(
    "Another process held a context and may have been awake. All copies together, the job's included, "
    "took at most {percent:g}% of the link's time, and the budget is {budget:g}%.",
    "For a run with no other holder at all, use --strict.",
    hidden_by=("contended", "unqualified"),
)
def copies_bounded(gpu: GpuFacts) -> Found:
    """The verdict rests on the device's counters, with this bound on all copies."""
    if gpu.copies and (percent := gpu.copies.bound_percent) is not None:
        yield {"percent": math.ceil(100 * percent) / 100, "budget": COPY_BUDGET_PERCENT}


@note(
    "In this PID namespace the job was matched to the trace's pids by count and time.",
    "Share the host's pids (docker run --pid=host) for an exact match.",
)
def matched_by_count(gpu: GpuFacts) -> Found:
    """In a PID namespace, the job was identified by count and time."""
    return when(gpu.ids.job_owners & gpu.ids.matches.groups.keys())


@note(
    "The job was matched to the trace's processes by name, count and time.",
    "A program name that nothing else uses makes the match surer.",
)
def matched_by_name(gpu: GpuFacts) -> Found:
    """Under WSL2, the job was identified by name, count and time."""
    return when(any(gpu.ids.clients[p].may_be_ours for p in gpu.ids.job_owners & gpu.ids.clients.keys()))


@note(
    "The verdict rests on samples, which miss short work.",
    "Drop --accept sampled to require the trace.",
    hidden_by=("contended", "unqualified"),
)
def sampled_accepted(gpu: GpuFacts) -> Found:
    """The verdict rests on samples."""
    return when(gpu.coverage.evidence == "sampled")


@note(
    "No process on a GPU matched {options}.",
    "It takes a pid or the exact name of a program, such as python, but not the name of a script.",
    scope="run",
)
def allow_unmatched(run: RunFacts) -> Found:
    """Someone who is not excused was on a GPU, and a pid or name of `--allow` matched nobody."""
    everyone = [(gpu.roles, owner) for gpu in run.gpus if run.options.allow for owner in gpu.ids.owners]
    known = {OUTSIDE}.union(*(roles.pids_and_names(owner) for roles, owner in everyone))
    options = [f"--allow {shlex.quote(word)}" for word in run.options.allow if word not in known]
    has_stranger = any(roles[owner] in ("other", "bystander") for roles, owner in everyone)
    return when(options and has_stranger, options=" or ".join(options))


@note(
    "The {backend} backend has never been run on real hardware by this project.",
    "Run gpuwitness selftest, and tell us how it went.",
    scope="run",
)
def untried_backend(run: RunFacts) -> Found:
    """This project has never run the backend on real hardware."""
    return ({"backend": name} for gpu in run.gpus if (name := gpu.coverage.untried_backend))
