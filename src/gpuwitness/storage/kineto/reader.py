"""Puts a trace's events and its description of the machine together."""

from collections.abc import Callable, Iterator

import msgspec
import numpy as np

from gpuwitness.evidence.activity import ActivityCoverage, ActivityLoss, ProcessRank
from gpuwitness.evidence.coverage import Unavailable
from gpuwitness.evidence.machine import Gpu
from gpuwitness.evidence.memory import MEMORY_KINDS, MemoryUnavailable
from gpuwitness.evidence.origin import Caveat, Origin
from gpuwitness.evidence.processes import Process
from gpuwitness.evidence.stream import AnyRecord
from gpuwitness.intervals import Ints
from gpuwitness.storage import profile
from gpuwitness.storage.input_files import OtherFormat
from gpuwitness.storage.kineto.document import Document
from gpuwitness.storage.kineto.events import Event, Sieve
from gpuwitness.storage.profile import Chunk, Recording, groups
from gpuwitness.units import SECOND

_YEAR_2001_NS = 978_307_200 * SECOND
_NO_MEMORY = MemoryUnavailable(
    MEMORY_KINDS, "the PyTorch profiler does not record them", "Use gpuwitness run --faults."
)


class _Device(msgspec.Struct):
    """A GPU, by CUDA's number for it."""

    id: int | None = None
    name: str | None = None


class _Distributed(msgspec.Struct):
    """The place of the process in a distributed job."""

    rank: int | None = None


class _Header(msgspec.Struct, rename="camel"):
    """What we use of the keys around the events."""

    schema_version: object = None
    base_time_nanoseconds: int | float | None = None
    """A float once the trace has been through JavaScript or jq."""
    device_properties: list[_Device] | None = None
    compute_properties: list[_Device] | None = None
    """The same, in 2021."""
    distributed_info: _Distributed | None = None


def read(read_bytes: Callable[[int], bytes], on_batch: Callable[[], None]) -> Recording:
    document, sieve = Document(read_bytes), Sieve()
    for events in document.events(Event):
        sieve.add(events)
        on_batch()
    sieve.finish()
    header = document.rest(_Header)
    if sieve.has_events and not (
        sieve.tables or sieve.untimed or sieve.launchers or sieve.operators or header.schema_version
    ):
        raise OtherFormat("is a Chrome trace, but not one of the PyTorch profiler")
    pid, name = sieve.process()

    def convert(columns: Ints) -> Iterator[AnyRecord]:
        for device, rows in groups(columns, profile.OWNER):
            yield from profile.records(profile.stand_in_uuid(device), pid, rows, sieve.names.__getitem__)

    def convert_marks(columns: Ints) -> Iterator[AnyRecord]:
        yield profile.range_marks(pid, columns, lambda numbers: map(sieve.names.__getitem__, numbers))

    preamble: list[AnyRecord] = [ActivityCoverage(counts_loss=False), *_missing(sieve), _NO_MEMORY]
    preamble += _gpus(header, sieve)
    if sieve.untimed:
        detail = f"The profiler gave no time for {sieve.untimed:,} of the kernels, copies and memsets."
        preamble.append(ActivityLoss(pid, sieve.untimed, detail))
    if pid is not None:
        preamble.append(Process(pid, start_ticks=0, start_ns=0, name=name))
    rank = header.distributed_info.rank if header.distributed_info else None
    if rank is not None and rank >= 0:
        preamble.append(ProcessRank(pid, rank))
    chunks = [_chunk(convert, table) for table in sieve.tables]
    ranges = [_chunk(convert_marks, table).then(profile.marks_of) for table in sieve.ranges]
    epoch_ns = int(header.base_time_nanoseconds or 0)
    latest_ns = max([*sieve.bounds_ns, *(chunk.last_ns for chunk in chunks)], default=0)
    caveats: dict[Caveat, bool] = {
        "undated": epoch_ns + latest_ns < _YEAR_2001_NS,
        "several_processes": len(sieve.launchers or sieve.operators) > 1 and bool(chunks),
    }
    origin = Origin("kineto", rank, tuple(caveat for caveat, applies in caveats.items() if applies))
    return Recording(origin, epoch_ns, sieve.bounds_ns, preamble, chunks, ranges=ranges)


def _chunk(convert: profile.Converter, table: Ints) -> Chunk:
    return Chunk.of(convert, table, int((table[0] + table[1].clip(0)).max()))


def _gpus(header: _Header, sieve: Sieve) -> Iterator[Gpu]:
    names = {device.id: device.name for device in header.device_properties or header.compute_properties or []}
    for device in sorted({n for table in sieve.tables for n in np.unique(table[profile.OWNER]).tolist()}):
        yield Gpu(profile.stand_in_uuid(device), names.get(device), device)


def _missing(sieve: Sieve) -> Iterator[AnyRecord]:
    if not sieve.tables:
        yield Unavailable(None, "trace", *_why_no_kernels(sieve))
        return
    remedy = "To see who else ran, start the job under gpuwitness run."
    yield Unavailable(None, "trace", "the PyTorch profiler sees only its own process", remedy)
    if sieve.has_launches and not sieve.has_kernels:
        yield from profile.no_kernels(*_why_no_kernels(sieve))


def _why_no_kernels(sieve: Sieve) -> tuple[str, str]:
    """The cause and the remedy."""
    if sieve.has_counter_ranges:
        return (
            "the trace has ranges of hardware counters, but no kernels",
            "The profiler leaves them out while it collects hardware counters. Record without those.",
        )
    if sieve.has_launches or sieve.untimed:
        fault = "gave them no time" if sieve.untimed else "dropped them"
        return (
            f"the job launched kernels, but the profiler {fault}",
            "Call torch.cuda.synchronize() before the profiler stops. If that does not help, look for "
            "CUPTI's errors in the job's output, and give them to gpuwitness doctor --explain.",
        )
    if sieve.launchers:
        return (
            "the trace has CUDA calls, but none that launches a kernel",
            "Check that the profiler is on during the steps that use the GPU.",
        )
    return "the trace has no GPU events", "Record with ProfilerActivity.CUDA among the activities."
