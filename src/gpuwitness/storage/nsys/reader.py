"""Puts an export's tables together."""

from collections.abc import Iterator

from gpuwitness.evidence.activity import ActivityCoverage
from gpuwitness.evidence.coverage import Unavailable
from gpuwitness.evidence.memory import MemoryGap
from gpuwitness.evidence.origin import Caveat, Origin
from gpuwitness.evidence.stream import AnyRecord
from gpuwitness.storage.nsys import diagnostics, missing_kernels, ranges, work
from gpuwitness.storage.nsys.export import Export
from gpuwitness.storage.nsys.memory import Memory
from gpuwitness.storage.nsys.switches import Trace
from gpuwitness.storage.nsys.targets import Targets
from gpuwitness.storage.profile import Chunk, Recording, no_kernels


def read(export: Export) -> Recording:
    targets = Targets(export)
    activities, memory, trace = work.chunks(export, targets), Memory(export, targets), Trace(export, targets)
    chunks = [*activities, *memory.chunks, *trace.chunks]
    losses = list(diagnostics.losses(export))
    preamble: list[AnyRecord] = [
        ActivityCoverage(counts_loss=diagnostics.TABLE in export.tables),
        *_missing(export, has_work=bool(activities or trace.chunks)),
        *trace.coverage(),
        *memory.coverage(has_cuda_work=bool(activities)),
        *losses,
    ]
    if memory.chunks:  # the same buffers carry these events
        preamble += (MemoryGap("lost_events", loss.pid, None, loss.detail) for loss in losses)

    started = export.integers("TARGET_INFO_SESSION_START_TIME", ["utcEpochNs"])
    started_ns = started[0][0] if started else 0
    zero_ns = _zero_ns(export, started_ns, chunks)
    lengths = export.integers("ANALYSIS_DETAILS", [export.column("ANALYSIS_DETAILS", "duration")])
    caveats: dict[Caveat, bool] = {
        "undated": not started_ns,
        "wddm_not_read": bool(export.select("WDDM_QUEUE_PACKET_START_EVENTS", "1", "LIMIT 1")),
    }
    return Recording(
        Origin("nsys", caveats=tuple(caveat for caveat, applies in caveats.items() if applies)),
        epoch_ns=started_ns - zero_ns,
        bounds_ns=[zero_ns, *(zero_ns + length for (length,) in lengths)],
        preamble=preamble,
        chunks=chunks,
        has_driver_pids=bool(trace.chunks),
        ranges=ranges.chunks(export, targets, zero_ns),
    )


def _zero_ns(export: Export, started_ns: int, chunks: list[Chunk]) -> int:
    """When the capture began, in the file's own times. `--ts-normalize` and `--ts-shift` move them."""
    for value in export.settings("META_DATA_EXPORT", "EXPORT_CONFIG_TIME_SHIFT"):
        if value.removeprefix("-").isdecimal():
            return int(value)
    is_normalized = started_ns and chunks and chunks[0].first_ns > started_ns // 2
    return started_ns if is_normalized else 0


def _missing(export: Export, has_work: bool) -> Iterator[AnyRecord]:
    """The lack of a trace holds for each GPU that has no switches."""
    if not has_work:
        yield Unavailable(None, "trace", *missing_kernels.cause_and_remedy(export))
        return
    remedy = "To see who else ran, and for how long kernels really did, use nsys profile --gpuctxsw=true."
    yield Unavailable(None, "trace", "nsys recorded no context switches", remedy)
    has_kernels = any(export.select(table, "1", "LIMIT 1") for table in (work.KERNELS, work.GRAPHS))
    if not has_kernels and missing_kernels.has_launches(export):
        yield from no_kernels(*missing_kernels.cause_and_remedy(export))
