"""Page faults and migrations, and whether their absence means that there were none."""

from collections.abc import Iterator

import numpy as np

from gpuwitness.evidence import memory
from gpuwitness.evidence.stream import AnyRecord
from gpuwitness.intervals import Ints
from gpuwitness.storage.nsys import diagnostics
from gpuwitness.storage.nsys.export import PID, Export
from gpuwitness.storage.nsys.targets import Device, Targets, owner_sql
from gpuwitness.storage.nsys.work import COPIES, IS_MIGRATION
from gpuwitness.storage.profile import Chunk, groups

_CPU_FAULTS, _GPU_FAULTS = "CUDA_UM_CPU_PAGE_FAULT_EVENTS", "CUDA_UM_GPU_PAGE_FAULT_EVENTS"
_OPTIONS: dict[memory.MemoryKind, tuple[str, str]] = {
    "cpu_faults": ("COLLECT_UVM_CPU_PAGE_FAULTS", "--cuda-um-cpu-page-faults=true"),
    "gpu_faults": ("COLLECT_UVM_GPU_PAGE_FAULTS", "--cuda-um-gpu-page-faults=true"),
    "migrations": ("COLLECT_CUDA_TRACE", "--trace=cuda"),
}
"""The setting in an export that says whether a kind was asked for, and the flag that asks."""


class Memory:
    """An export's Unified Memory tables."""

    def __init__(self, export: Export, targets: Targets) -> None:
        self._export, self._targets = export, targets
        self._named: set[int] = set()
        cpu = ["start", PID, "address"]
        gpu = ["start", owner_sql(), "address", "numberOfPageFaults"]
        gpu.append(export.column(_GPU_FAULTS, "faultAccessType"))
        self._chunks: dict[memory.MemoryKind, list[Chunk]] = {
            "cpu_faults": export.chunks(_CPU_FAULTS, cpu, self._cpu_faults, end="start"),
            "gpu_faults": export.chunks(_GPU_FAULTS, gpu, self._gpu_faults),
            "migrations": export.chunks(
                COPIES, _migration_columns(export), self._migrations, where=IS_MIGRATION
            ),
        }
        self.chunks = [chunk for chunks in self._chunks.values() for chunk in chunks]

    def coverage(self, has_cuda_work: bool) -> Iterator[memory.MemoryCoverage | memory.MemoryUnavailable]:
        """An empty table says no more than a missing one: `--lazy=false` writes them all."""
        objection = diagnostics.memory_objection(self._export)
        got_records = has_cuda_work or bool(self.chunks)
        for kind, (setting, flag) in _OPTIONS.items():
            values = self._export.settings("META_DATA_CAPTURE", setting)
            was_asked_for = "true" in values or (kind == "migrations" and has_cuda_work)
            if self._chunks[kind] or (was_asked_for and got_records and not objection):
                yield memory.MemoryCoverage((kind,))
            elif objection:
                remedy = "Record on a GPU and driver with which nsys can trace Unified Memory."
                yield memory.MemoryUnavailable((kind,), f'nsys says "{objection}"', remedy)
            elif was_asked_for:
                cause = "nsys got no record of any work on the GPU"
                yield memory.MemoryUnavailable(
                    (kind,), cause, "Record again once nsys shows the job's kernels."
                )
            else:
                cause = "nsys was not asked for them" if values else "the export does not say if nsys looked"
                yield memory.MemoryUnavailable((kind,), cause, f"Record with nsys profile {flag}.")

    def _introduce(self, pid: int, device: Device | None = None) -> Iterator[AnyRecord]:
        """A process that only faulted has no row under any GPU, from which the summary could name it."""
        yield from self._targets.introduce(pid, device)
        if pid not in self._named:
            self._named.add(pid)
            yield memory.MemoryCoverage((), pid, self._targets.names.get(pid))

    def _cpu_faults(self, columns: Ints) -> Iterator[AnyRecord]:
        for pid, (times, _, addresses) in groups(columns, 1):
            yield from self._introduce(pid)
            yield memory.CpuFaults(pid, times.tobytes(), addresses.tobytes())

    def _gpu_faults(self, columns: Ints) -> Iterator[AnyRecord]:
        for owner, (times, _, addresses, counts, accesses) in groups(columns, 1):
            pid, device = self._targets.owner(owner)
            yield from self._introduce(pid, device)
            wide = times.tobytes(), addresses.tobytes(), counts.clip(0).astype(np.uint32).tobytes()
            yield memory.GpuFaults(pid, device.gpu.uuid, *wide, _codes(accesses))

    def _migrations(self, columns: Ints) -> Iterator[AnyRecord]:
        codes = columns[1]
        for owner, rows in groups(np.vstack([codes >> 16, codes >> 8 & 255, codes & 255, columns]), 0):
            _, directions, causes, starts, _, durations, sizes, addresses = rows
            pid, device = self._targets.owner(owner)
            yield from self._introduce(pid, device)
            wide = starts.tobytes(), durations.clip(0).tobytes(), addresses.tobytes(), sizes.clip(0).tobytes()
            yield memory.Migrations(pid, device.gpu.uuid, *wide, _codes(directions), _codes(causes))


def _migration_columns(export: Export) -> list[str]:
    """There are millions of rows and each column costs, so owner, direction and cause share one."""
    names = "migrationCause", "virtualAddress", "dstDeviceId"
    cause, address, receiver = (export.column(COPIES, name) for name in names)
    owner = owner_sql(f"CASE copyKind WHEN 13 THEN ifnull({receiver}, deviceId) ELSE deviceId END")
    codes = f"({owner} << 16) | ((copyKind - 11) << 8) | (ifnull({cause}, 0) & 255)"
    return ["start", codes, "end - start", "bytes", address]


def _codes(column: Ints) -> bytes:
    return column.clip(0, 255).astype(np.uint8).tobytes()
