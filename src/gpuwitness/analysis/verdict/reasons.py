"""The wording of every reason and note. Codes are stable; docs/verdicts.md lists them."""

from gpuwitness.report import Reason

_WAIT = "Use --wait or --retry to get a quiet GPU"
_AGAIN = "Run the job again."
_AS_ROOT = "Observe as root and run the job as yourself: sudo gpuwitness run --user NAME -- JOB"

CONTENDED = {
    "other_process": ("{who} {did}.", _WAIT + "{excuse}."),
    "hidden_process": (
        "A process of another user {did}.{suspects}",
        _WAIT + "{excuse}. To see who it is, use sudo gpuwitness run --user NAME -- JOB",
    ),
    "more_pids_than_job": (
        "The trace shows {pids} in the window, and the job had only {processes} that could be there.",
        _WAIT + ". To see who is who, share the host's pids (docker run --pid=host).",
    ),
    "namesake": (
        "The trace shows {pids} under the job's name, and the job had only {processes} that could be there.",
        _WAIT + ". Look for a process of that name in other containers and distros.",
    ),
    "display_over_budget": (
        "The display took {percent:.1f}% of the GPU in {period}, and its budget is {budget:g}%.",
        "Close what is drawing, or raise --display-budget.",
    ),
    "other_engine_work": (
        "{who} used a {engine} engine for {busy} while the job was on the GPU.",
        _WAIT + ", or excuse it with {allow}.",
    ),
    "other_allocations": (
        "{who} allocated or freed GPU memory while the job was on the GPU.",
        _WAIT + ", or excuse it with {allow}.",
    ),
    "other_copies": (
        "Heavy copying went on from before the job had a context until after. {holders}.",
        _WAIT + ", or excuse it with {allow}.",
    ),
}

UNQUALIFIED = {
    "no_gpu": ("No GPU could be observed: {cause}.", "{remedy}"),
    "no_gpu_work": (
        "The job was not seen to compute on {where}.",
        "Check that it uses the GPU. If a daemon or a container does its work, name that with --container, "
        "--cgroup or --pid.",
    ),
    "kernels_only": (
        "The job's kernels prove that it ran on {where}, but what should show others did not show the job.",
        "Run gpuwitness doctor and gpuwitness selftest.",
    ),
    "trace_unavailable": ("There is no trace of who used the GPU: {cause}.", "{remedy}"),
    "census_unavailable": ("The driver's list of processes is not to be had: {cause}.", "{remedy}"),
    "samples_unavailable": ("There are no load samples: {cause}.", "{remedy}"),
    "sampled_only": (
        "Only samples cover the window, and they miss short work.",
        "Add --accept sampled if that is good enough.",
    ),
    "lost_records": ("The trace lost {detail}.", "Leave the observer some CPU time, and run the job again."),
    "trace_inconsistent": ("The trace is damaged: {detail}.", _AGAIN),
    "trace_stalled": (
        "The trace may have stalled: {detail}.",
        _AGAIN + " If it recurs, run gpuwitness selftest.",
    ),
    "census_late": ("The driver's list of processes went unread for {detail}.", _AGAIN),
    "clock_jump": ("Time was not continuous: {detail}.", _AGAIN),
    "evidence_missing": ("Some of the {detail} source's evidence is missing.", _AGAIN),
    "source_failed": (
        "{detail}.",
        _AGAIN + " If it recurs, look for driver errors in the kernel log (dmesg).",
    ),
    "capture_cut_off": (
        "The capture is cut off or still being written.",
        "Record again, or wait for its end.",
    ),
    "identity_unproven": (
        "{who} {did}, and we cannot prove whether it belongs to the job.",
        "Run the job again. In a container, share the host's pids (docker run --pid=host).",
    ),
    "window_unproven": (
        "{who} computed at a time when we cannot tell whether the job was on the GPU.",
        _WAIT + ", and leave the observer some CPU time.",
    ),
    "host_pids_listed": (
        "In this container the driver lists the host's pids, so nothing shows which of them are the job's.",
        "Share the host's pids (docker run --pid=host, or hostPID in Kubernetes), or observe from the host "
        "with gpuwitness run -- docker run ...",
    ),
    "match_unproven": (
        "{who} computed, and by name, count and time we cannot prove that this was the job alone.",
        "Start the job under gpuwitness run, as your own user, and end others that have the GPU open.",
    ),
    "resident_unproven": (
        "The job's context is older than the trace, and {detail}.",
        "Start the job under gpuwitness run, or let it use the GPU just before the watching begins.",
    ),
    "kernel_context": ("A context of the kernel's, or one that the driver could not place, {did}.", _AGAIN),
    "hidden_job": (
        "The job may run as another user, whose contexts the trace does not tell apart.",
        _AS_ROOT,
    ),
    "mps": (
        "The job is an MPS client. All clients share one context, so their time cannot be told apart.",
        "Run the job without MPS.",
    ),
    "mps_neighbour": (
        "{who} shares an MPS context with an excused process, so their time cannot be told apart.",
        "End it, or excuse it too with --allow.",
    ),
    "mig": (
        "The GPU is split into MIG instances, which gpuwitness cannot follow.",
        "Use a GPU that has MIG off.",
    ),
    "vgpu": ("This is a vGPU guest, which cannot see the GPU's other guests.", "Use a whole GPU."),
    "selftest_needed": ("{detail}, so a passed self-test must vouch for it.", "Run gpuwitness selftest."),
    "bystander": (
        "{who} held a context.",
        "End it, excuse it with --allow, or drop --strict.",
    ),
    "copies_possible": (
        "{holders}. Its copies would not show in the trace, and {room}.",
        "End it, or excuse it with {allow}.",
    ),
    "engine_work_unproven": (
        "{who} used a {engine} engine for {busy}, and we cannot prove whether it belongs to the job.",
        "Run the job again. In a container, share the host's pids (docker run --pid=host).",
    ),
    "pid_reused": (
        "The pid of {who} was on the engine after that process had left the GPU, so it may be another's.",
        _AGAIN,
    ),
    "listed_briefly": (
        "{who} ended while it was creating its context, so the pid that we matched it to may be another's.",
        "Run the job again, or share the host's pids (docker run --pid=host).",
    ),
    "descendant_remains": (
        "{who} still held the GPU when the command ended, so the rest of its work was not watched.",
        "Have the command wait for what it starts, as with the shell's `wait`.",
    ),
    "census_incomplete": (
        "The list of who holds a context may be incomplete: {detail}.",
        "Observe from the host's PID namespace. Only --strict and --accept sampled need the whole list.",
    ),
}

NOTES = {
    "copies_bounded": (
        "Another process held a context and may have been awake. All copies together, the job's included, "
        "took at most {percent:g}% of the link's time, and the budget is {budget:g}%.",
        "For a run with no other holder at all, use --strict.",
    ),
    "matched_by_count": (
        "In this PID namespace the job was matched to the trace's pids by count and time.",
        "Share the host's pids (docker run --pid=host) for an exact match.",
    ),
    "matched_by_name": (
        "The job was matched to the trace's processes by name, count and time.",
        "A program name that nothing else uses makes the match surer.",
    ),
    "untried_backend": (
        "The {detail} backend has never been run on real hardware by this project.",
        "Run gpuwitness selftest, and tell us how it went.",
    ),
    "sampled_accepted": (
        "The verdict rests on samples, which miss short work.",
        "Drop --accept sampled to require the trace.",
    ),
    "activities_lost": (
        "Records of {who} may be missing, so counts and sums are lower bounds. {detail}",
        "Let the GPU finish its work, and the process end normally, or record a shorter stretch.",
    ),
    "kernels_unavailable": ("Kernels of {who} went unrecorded: {cause}.", "{remedy}"),
    "partly_profiled": (
        "Kernels are listed, and busy time is exact, only where {profiler} was on.",
        "{remedy}",
    ),
    "whole_graphs": (
        "CUDA graphs were recorded as a whole, so the kernels in them are not counted as kernels.",
        "To see them, record with nsys profile --cuda-graph-trace=node.",
    ),
    "undated": (
        "The file has no date, so its times are not Unix times. Durations are not affected.",
        "Record or export it with a newer version of the profiler.",
    ),
    "wddm_not_read": (
        "The export has Windows' WDDM packets, which gpuwitness does not read.",
        "Look at them in Nsight Systems.",
    ),
    "several_processes": (
        "The trace has several processes in it, so its GPU work is put down to none of them.",
        "Give each process's own trace.",
    ),
    "duplicate_file": ("{file} holds the same recording as {first}, which counts once.", ""),
    "files_skipped": (
        "Not read as captures or profiles: {files}.",
        "Name a file or a subfolder by itself to read it, or to see why it cannot be read.",
    ),
    "period_not_covered": (
        "The file lacks {lacks} of the period: it reaches from {reach}.",
        "The figures cover only the rest. Check the zone of --from and --to.",
    ),
    "history_overlap": ("Other files cover {when} as {file} does. That time counts once.", ""),
    "history_file_unreadable": (
        "A file of the history is left out, whole or in part: {cause}.",
        "Who ran in its time is unknown. Make it readable, or restore it from a copy.",
    ),
    "not_judged": (
        "This file has no job, so the verdict does not cover it.",
        "For a verdict, record with gpuwitness run -o FILE.",
    ),
}

_WORDING = CONTENDED | UNQUALIFIED | NOTES


def reason(code: str, **facts: object) -> Reason:
    message, remedy = (text.format(**facts) for text in _WORDING[code])
    return Reason(code, message, remedy)
