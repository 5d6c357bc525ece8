"""We could not see all that happened."""

from gpuwitness.analysis.measure.process_table import HIDDEN
from gpuwitness.analysis.timing import LONGEST_PAUSE_NS, SLOW_ANSWER_NS
from gpuwitness.analysis.verdict.facts import GpuFacts, RunFacts
from gpuwitness.analysis.verdict.rule import AGAIN, Found, unqualified, when
from gpuwitness.evidence.coverage import GapCode, Kind
from gpuwitness.units import format_duration, plural


def _first_gap(gpu: GpuFacts, code: GapCode) -> Found:
    return [{"detail": gap.detail} for gap in gpu.coverage.gaps_of(code)[:1]]


def _lack(gpu: GpuFacts, kind: Kind) -> Found:
    return [{"cause": lack.cause, "remedy": lack.remedy}] if (lack := gpu.coverage.lack_of(kind)) else []


@unqualified("No GPU could be observed: {cause}.", "{remedy}", scope="run")
def no_gpu(run: RunFacts) -> Found:
    """No GPU could be observed."""
    cause = ", and ".join(dict.fromkeys(each.cause for each in run.refusals)) or "no source reported one"
    remedy = " ".join(dict.fromkeys(each.remedy for each in run.refusals))
    return when(not run.gpus, cause=cause, remedy=remedy or "Check that nvidia-smi lists one.")


@unqualified(
    "The trace lost {count}.", "Leave the observer some CPU time, and run the job again.", scope="gpu"
)
def lost_records(gpu: GpuFacts) -> Found:
    """The trace's ring or the hardware lost records."""
    lost = gpu.coverage.lost_records  # the hardware counts a lost switch, which is two records, as one
    count = f"at least {plural(lost, 'record')}" if lost else "an unknown number of records"
    return when(gpu.coverage.gaps_of("lost_records"), count=count)


@unqualified("The trace is damaged: {detail}.", AGAIN, scope="gpu")
def trace_inconsistent(gpu: GpuFacts) -> Found:
    """A record lacks its other half, times are out of order, or there is a hole where loss goes uncounted."""
    return _first_gap(gpu, "trace_inconsistent")


@unqualified(
    "The trace may have stalled: {detail}.", AGAIN + " If it recurs, run gpuwitness selftest.", scope="gpu"
)
def trace_stalled(gpu: GpuFacts) -> Found:
    """The trace disagrees with the process list or the load samples."""
    return _first_gap(gpu, "trace_stalled")


@unqualified("The driver's process list went unread for {length}.", AGAIN, scope="gpu")
def census_late(gpu: GpuFacts) -> Found:
    """The process list went unread: for 2 s, 0.5 s under MPS or with no trace, 0.11 s if pid 0 is excused."""
    rests_on_census = gpu.coverage.evidence != "traced" or gpu.ids.has_mps
    lengths = (gap.end_ns - gap.start_ns for gap in gpu.coverage.gaps_of("census_late"))
    too_long = [ns for ns in lengths if ns > (LONGEST_PAUSE_NS if rests_on_census else SLOW_ANSWER_NS)]
    return [{"length": format_duration(ns)} for ns in too_long[:1]]


@census_late.also(scope="job")
def _pause_behind_excused_pid_0(gpu: GpuFacts) -> Found:
    """Between two polls, another user's process can come, work and go under that excuse."""
    pauses = gpu.ids.hidden_pauses(gpu.window) if gpu.window else []
    return [{"length": format_duration(pause.length_ns)} for pause in pauses[:1] if gpu.is_excused(HIDDEN)]


@unqualified("Time was not continuous: {detail}.", AGAIN, scope="gpu")
def clock_jump(gpu: GpuFacts) -> Found:
    """The machine was suspended, its date was set, or the GPU's clock jumped."""
    return _first_gap(gpu, "clock_jump")


@unqualified("Some of the {detail} source's evidence is missing.", AGAIN, scope="gpu")
def evidence_missing(gpu: GpuFacts) -> Found:
    """Frames are missing from the stream."""
    return _first_gap(gpu, "evidence_missing")


@unqualified(
    "{detail}.", AGAIN + " If it recurs, look for driver errors in the kernel log (dmesg).", scope="gpu"
)
def source_failed(gpu: GpuFacts) -> Found:
    """A source crashed or fell silent."""
    return ({"detail": gap.detail} for gap in gpu.coverage.gaps_of("source_failed"))


@source_failed.also(scope="run")
def _source_failed_before_any_gpu(run: RunFacts) -> Found:
    return ({"detail": gap.detail} for gap in run.failed_sources if not run.gpus)


@unqualified(
    "The capture is cut off or still being written.", "Record again, or wait for its end.", scope="run"
)
def capture_cut_off(run: RunFacts) -> Found:
    """The capture, or its job, has no end."""
    return when(run.is_cut_off)


@unqualified(
    "The GPU is split into MIG instances, which gpuwitness cannot follow.", "Use a GPU that has MIG off."
)
def mig(gpu: GpuFacts) -> Found:
    """The GPU is split into MIG instances."""
    return when(gpu.is_mig)


@unqualified("This is a vGPU guest, which cannot see the GPU's other guests.", "Use a whole GPU.")
def vgpu(gpu: GpuFacts) -> Found:
    """This is a vGPU guest."""
    return when(gpu.is_vgpu)


@unqualified("There is no trace of who used the GPU: {cause}.", "{remedy}", scope="gpu")
def trace_unavailable(gpu: GpuFacts) -> Found:
    """The trace was refused or broke off."""
    return _lack(gpu, "trace")


@unqualified("The driver's process list could not be read: {cause}.", "{remedy}")
def census_unavailable(gpu: GpuFacts) -> Found:
    """The process list was refused or broke off."""
    return _lack(gpu, "census")


@unqualified("There are no load samples: {cause}.", "{remedy}")
def samples_unavailable(gpu: GpuFacts) -> Found:
    """The load samples were refused or broke off, and the verdict needs them."""
    return _lack(gpu, "samples")


@unqualified(
    "Only samples cover the window, and they miss short work.", "Add --accept sampled if that is good enough."
)
def sampled_only(gpu: GpuFacts) -> Found:
    """There are only samples, and --accept sampled was not given."""
    return when(gpu.coverage.evidence == "sampled" and not gpu.options.accept_sampled)


@unqualified("{detail}, so a passed self-test must vouch for it.", "Run gpuwitness selftest.")
def selftest_needed(gpu: GpuFacts) -> Found:
    """The backend is untried, or the trace is empty, and no self-test has passed here."""
    if gpu.coverage.has_passed_selftest:
        return
    if backend := gpu.coverage.untried_backend:
        yield {"detail": f"The {backend} backend has never run on real hardware"}
    elif gpu.coverage.evidence == "traced" and gpu.ids.job_had_context_before and gpu.trace_is_empty:
        is_vouched_for = gpu.coverage.is_trace_vouched_for
        yield from when(not is_vouched_for, detail="The trace is empty, which a dead one would be too")


@unqualified("{who} held a context.", "End it, excuse it with {allow}, or drop --strict.")
def bystander(gpu: GpuFacts) -> Found:
    """Under --strict, someone else holds a context, however idle."""
    for owner in gpu.holders if gpu.options.strict else ():
        if not gpu.is_excused(owner) and owner not in gpu.neighbours.intruders:
            yield gpu.about(owner)


@unqualified(
    "The list of who holds a context may be incomplete: {detail}.",
    "Observe from the host's PID namespace. Only --strict and --accept sampled need the whole list.",
)
def census_incomplete(gpu: GpuFacts) -> Found:
    """Under --strict, or with only samples accepted, the process list may leave someone out."""
    rests_on_samples = gpu.options.accept_sampled and gpu.coverage.evidence == "sampled"
    if gpu.window and (gpu.options.strict or rests_on_samples) and not gpu.ids.lists_everyone:
        yield {"detail": "it leaves out everyone outside this PID namespace"}
    elif gpu.window and gpu.options.strict and not gpu.coverage.census_is_timely:
        yield {"detail": "it was not read all the time"}


@unqualified(
    "{holders}. Its copies would not show in the trace, and {room}.",
    "End it, or excuse it with {allow}.",
    hidden_by=("contended",),
)
def copies_possible(gpu: GpuFacts) -> Found:
    """Another holder was awake or unseen, and the device's counters leave it room for copies."""
    if gpu.copies and gpu.copies.has_any_suspect and (room := next(iter(gpu.copies.room()), None)):
        yield gpu.about_suspects() | {"room": room}
