"""Positive evidence that someone else used the GPU in the job's window. Gaps do not weaken it."""

from gpuwitness.analysis.measure.process_table import HIDDEN
from gpuwitness.analysis.verdict.facts import GpuFacts
from gpuwitness.analysis.verdict.rule import HOST_PIDS, WAIT, Found, contended
from gpuwitness.units import plural


@contended("{who} {did}.", WAIT + "{options}.")
def other_process(gpu: GpuFacts) -> Found:
    """Another process computed."""
    for owner in gpu.neighbours.intruders:
        if owner != HIDDEN and gpu.is_contention(owner):
            yield gpu.about(owner) | {"options": gpu.suggested_options(owner)}


@contended(
    "A process of another user {did}.{holders}",
    WAIT + "{options}. To see who it is, use sudo gpuwitness run --user NAME -- JOB",
)
def hidden_process(gpu: GpuFacts) -> Found:
    """A process of another user computed."""
    if gpu.is_contention(HIDDEN):
        names = ", ".join(str(gpu.about(owner)["who"]) for owner in gpu.roles.hidden_holders())
        holders = f" Other users' processes with a context: {names}." if names else ""
        yield gpu.about(HIDDEN) | {"holders": holders, "options": gpu.suggested_options(HIDDEN)}


@contended(
    "The trace shows {pids} in the window, and the job had only {processes} that could be there.",
    f"{WAIT}. To see who is who, {HOST_PIDS}.",
)
def more_pids_than_job(gpu: GpuFacts) -> Found:
    """In a PID namespace, the job had too few processes to own all the pids that computed."""
    return () if gpu.ids.matches_by_name else _unexplained_pids(gpu)


@contended(
    "The trace shows {pids} under the job's name, and the job had only {processes} that could be there.",
    WAIT + ". Look for a process of that name in other containers and distros.",
)
def namesake(gpu: GpuFacts) -> Found:
    """Under WSL2, more processes computed under the job's name than the job had."""
    return _unexplained_pids(gpu) if gpu.ids.matches_by_name else ()


def _unexplained_pids(gpu: GpuFacts) -> Found:
    if counts := gpu.neighbours.unexplained_pids:
        yield {"pids": plural(counts[0], "pid"), "processes": plural(counts[1], "process")}


@contended(
    "The display took {percent:.1f}% of the GPU in {period}, and its budget is {budget:g}%.",
    "Close what is drawing, or raise --display-budget.",
)
def display_over_budget(gpu: GpuFacts) -> Found:
    """The display took more than its budget, in some second or over the whole window."""
    budget = gpu.options.display_budget_percent
    if (percent := gpu.neighbours.display_peak_percent or 0) > budget:
        yield {"percent": percent, "period": "one second", "budget": budget}
    elif (percent := gpu.neighbours.display_window_percent) > budget:
        yield {"percent": percent, "period": "the job's window", "budget": budget}


@contended(
    "{who} used a {engine} engine for {busy} while the job was on the GPU.",
    WAIT + ", or excuse it with {allow}.",
)
def other_engine_work(gpu: GpuFacts) -> Found:
    """Another process used a video engine, or under WSL2 a copy engine."""
    return (details for is_other, details in gpu.other_engine_work() if is_other)


@contended(
    "{who} allocated or freed GPU memory while the job was on the GPU.", WAIT + ", or excuse it with {allow}."
)
def other_allocations(gpu: GpuFacts) -> Found:
    """Another process allocated or freed memory, which the copy engines clear."""
    for owner in gpu.copies.suspects if gpu.copies else ():
        if gpu.ids.belongs(owner) is False and gpu.copies and gpu.copies.allocated(owner):
            yield gpu.about(owner)


@contended(
    "Heavy copying went on from before the job had a context until after. {holders}.",
    WAIT + ", or excuse it with {allow}.",
)
def other_copies(gpu: GpuFacts) -> Found:
    """Heavy copying began before the job could have started it, and went on in the window."""
    if gpu.copies and gpu.copies.has_any_suspect and gpu.copies.began_before_the_job:
        yield gpu.about_suspects()
