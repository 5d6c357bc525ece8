"""We cannot prove that the job ran, or whose some time was."""

from gpuwitness.analysis.measure.process_table import KERNEL, RESIDENT, UNSEEN
from gpuwitness.analysis.verdict.facts import GpuFacts, RunFacts
from gpuwitness.analysis.verdict.rule import AGAIN, HOST_PIDS, WAIT, Found, unqualified, when

_JOB_UNKNOWN = "mps", "host_pids_listed", "hidden_job"
_MATCH_FAILED = "match_unproven", "namesake"


@unqualified(
    "The job is an MPS client. All clients share one context, so their time cannot be told apart.",
    "Run the job without MPS.",
)
def mps(gpu: GpuFacts) -> Found:
    """The job is an MPS client, or may have been one."""
    return when(gpu.ids.job_uses_mps)


@unqualified(
    "In this container the driver lists the host's pids, so nothing shows which of them are the job's.",
    "Share the host's pids (docker run --pid=host, or hostPID in Kubernetes), or observe from the host "
    "with gpuwitness run -- docker run ...",
    hidden_by=("mps",),
)
def host_pids_listed(gpu: GpuFacts) -> Found:
    """In a PID namespace, the driver's lists have host pids, so none can be tied to the job."""
    return when(gpu.ids.lists_host_pids and not gpu.ids.job_owners)


@unqualified(
    "The job may run as another user, whose contexts the trace does not tell apart.",
    "Observe as root and run the job as yourself: sudo gpuwitness run --user NAME -- JOB",
    hidden_by=("mps", "host_pids_listed"),
)
def hidden_job(gpu: GpuFacts) -> Found:
    """The job may be behind pid 0, which stands for all other users."""
    return when(gpu.roles.job_may_be_hidden)


@unqualified(
    "{who} computed, and another process of the same name as the job's could have been it.",
    "Start the job under gpuwitness run, as your own user, and end others that have the GPU open.",
    hidden_by=(*_JOB_UNKNOWN, "namesake"),
)
def match_unproven(gpu: GpuFacts) -> Found:
    """Under WSL2, name, count and time do not prove that a process which computed was the job's."""
    return (gpu.about(owner) for owner in gpu.ids.guests.suspects if gpu.neighbours.worked(owner))


@unqualified(
    "The job's kernels prove that it ran on {where}, but what should show others did not show the job.",
    "Run gpuwitness doctor and gpuwitness selftest.",
    hidden_by=(*_JOB_UNKNOWN, *_MATCH_FAILED),
)
def kernels_only(gpu: GpuFacts) -> Found:
    """Only --kernels saw the job compute, which cannot vouch for a source that failed to."""
    return when(not gpu.job_may_have_computed and gpu.ids.job_has_kernels, where=gpu.name)


@unqualified(
    "The job was not seen to compute on {where}.",
    "Check that it uses the GPU. If a daemon or a container does its work, name that with --container, "
    "--cgroup or --pid.",
    hidden_by=(*_JOB_UNKNOWN, *_MATCH_FAILED, "kernels_only"),
)
def no_gpu_work(gpu: GpuFacts) -> Found:
    """The job was not seen to compute."""
    return when(not gpu.job_may_have_computed, where=gpu.name)


@unqualified(
    "Only other ranks were seen to compute on {where}.",
    "Check that this rank uses a GPU, and that --gpu or the rules file names it.",
    scope="run",
)
def only_other_ranks(run: RunFacts) -> Found:
    """Other ranks of the launch computed, and this one was not seen to."""
    gpus, where = run.named_gpus or run.gpus, "the named GPUs" if run.named_gpus else "any GPU"
    has_computed = any(gpu.may_have_computed(gpu.ids.job_owners - gpu.ids.other_ranks) for gpu in gpus)
    return when(not has_computed and any(gpu.job_may_have_computed for gpu in gpus), where=where)


@unqualified(
    "Rank {rank} of the launch has no capture among these files, so nothing judges its part.",
    "Give its capture too, or report on one capture at a time.",
    scope="run",
)
def rank_missing(run: RunFacts) -> Found:
    """In a report on several captures, a rank that one of them saw has none."""
    return ({"rank": rank} for rank in run.missing_ranks)


@unqualified(
    "{who} {did}, and we cannot prove whether it belongs to the job.",
    f"{AGAIN} In a container, {HOST_PIDS}.",
    hidden_by=("mps", "more_pids_than_job", "namesake"),
)
def identity_unproven(gpu: GpuFacts) -> Found:
    """A pid computed that may or may not be the job's."""
    yield from (gpu.about(p) for p in gpu.neighbours.unidentified if p not in gpu.ids.guests.suspects)
    for owner in gpu.ids.lifetimes if gpu.coverage.evidence == "sampled" else ():
        is_unidentified = gpu.roles[owner] == "unknown" and owner not in gpu.ids.clients
        if is_unidentified and gpu.neighbours.is_sampled(owner):
            yield gpu.about(owner)


@unqualified(
    "{who} used a {engine} engine for {busy}, and we cannot prove whether it belongs to the job.",
    f"{AGAIN} In a container, {HOST_PIDS}.",
)
def engine_work_unproven(gpu: GpuFacts) -> Found:
    """A pid that may or may not be the job's used a video or copy engine."""
    return (details for is_other, details in gpu.other_engine_work() if not is_other)


@unqualified(
    "{who} shares an MPS context with an excused process, so their time cannot be told apart.",
    "End it, or excuse it too with --allow.",
    hidden_by=("mps",),
)
def mps_neighbour(gpu: GpuFacts) -> Found:
    """An excused MPS client computed, and all clients run under one pid, also those without an excuse."""
    clients = [owner for owner, lifetime in gpu.ids.lifetimes.items() if "mps" in lifetime.kinds]
    if any(gpu.is_excused(owner) and gpu.neighbours.stays(owner) for owner in clients):
        yield from (gpu.about(p) for p in clients if p in gpu.holders and not gpu.is_excused(p))


@unqualified(
    "{who} computed at a time when we cannot tell whether the job was on the GPU.",
    WAIT + ", and leave the observer some CPU time.",
    hidden_by=("hidden_job",),
)
def window_unproven(gpu: GpuFacts) -> Found:
    """Someone else computed when the window may still, or already, have been open."""
    return (gpu.about(owner) for owner in gpu.in_margin if not gpu.is_contention(owner))


@unqualified("A context of the kernel's, or one that the driver could not place, {did}.", AGAIN)
def kernel_context(gpu: GpuFacts) -> Found:
    """A context without a process computed, and the driver's watchdog does not explain that."""
    return when(gpu.neighbours.stays(KERNEL) and not gpu.is_excused(KERNEL), **gpu.about(KERNEL))


@unqualified(
    "The job had a GPU context before tracing began, and {detail}.",
    "Start the job under gpuwitness run, or let it use the GPU just before the watching begins.",
)
def resident_unproven(gpu: GpuFacts) -> Found:
    """The job was attached to, and someone else may have held the engine then, which leaves no record."""
    if not (gpu.window and gpu.ids.job_had_context_before and gpu.coverage.evidence == "traced"):
        return
    for owner in gpu.ids.residents_at(gpu.window.start_ns):
        if owner in (RESIDENT, UNSEEN):
            yield from when(not gpu.ids.job_was_alone, detail="we cannot tell who was running at that moment")
        elif not (gpu.is_excused(owner) or gpu.is_contention(owner)):  # --tolerate has not counted this stay
            yield {"detail": f"at that moment the engine was held by {gpu.about(owner)['who']}"}
    if gpu.ids.first_resident_came_back and not gpu.ids.job_was_alone:
        yield {"detail": "the samples and the trace disagree on who was running at that moment"}


@unqualified("{who} may have left the GPU when its pid last computed, as another process.", AGAIN)
def pid_reused(gpu: GpuFacts) -> Found:
    """A pid of the job computed well after the driver last listed its process."""
    return map(gpu.about, filter(gpu.ids.ran_after_leaving, sorted(gpu.ids.job_owners, key=str)))


@unqualified(
    "{who} was listed only while it was creating its context, so its host pid may be another's.",
    f"Run the job again, or {HOST_PIDS}.",
)
def listed_briefly(gpu: GpuFacts) -> Found:
    """In a PID namespace, an excused process may never have reached the engine, and another came then."""
    return map(gpu.about, filter(gpu.ids.may_be_mismatched, filter(gpu.is_excused, gpu.ids.lifetimes)))


@unqualified(
    "{who} still held the GPU when the command ended, so the rest of its work was not watched.",
    "Have the command wait for what it starts, as with the shell's `wait`.",
)
def descendant_remains(gpu: GpuFacts) -> Found:
    """A process that the command started outlived it on the GPU. What was attached to may go on."""
    return map(gpu.about, filter(gpu.ids.outlived_the_command, gpu.ids.lifetimes))
