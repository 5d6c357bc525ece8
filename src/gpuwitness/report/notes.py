"""What a report says about its files, profilers and desktop. None of it bears on a verdict."""

from gpuwitness.report import Reason

NOTES = {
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
    "history_period": ("This is the history from {when}.", ""),
    "history_overlap": ("Other files cover {when} as {file} does. That time counts once.", ""),
    "history_file_unreadable": (
        "A file of the history is left out, whole or in part: {cause}.",
        "Who ran in its time is unknown. Make it readable, or restore it from a copy.",
    ),
    "not_recorded": (
        "The history lacks {lacks}, from {when}.",
        "Who ran then is unknown. It was not written, not written yet, or has been damaged or removed.",
    ),
    "desktop": (
        "If that was only your desktop, the options below make the run {verdict}. "
        "To keep them, set {keys} in {file}.",
        "{options}",
    ),
    "not_judged": (
        "This file has no job, so the verdict does not cover it.",
        "For a verdict, record with gpuwitness run -o FILE.",
    ),
}
"""The message and the remedy of each code."""


def note(code: str, **details: object) -> Reason:
    return Reason(code, *(text.format(**details) for text in NOTES[code]))
