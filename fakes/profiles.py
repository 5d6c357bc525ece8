"""Synthetic Nsight Systems exports and PyTorch traces, shaped like real ones, for tests and benchmarks."""

import json
import sqlite3
from contextlib import closing

EPOCH_NS = 1_750_000_000 * 10**9
UUID = "0a1b2c3d-0000-4000-8000-00000000000{}"
RESTORE_START, SAVE_END = 8, 7
NVTX_MARK, NVTX_PUSH_POP, NVTX_START_END = 34, 59, 60

_WORK = "start, end, deviceId, globalPid"
TABLES = {
    "strings": ("StringIds", "id INTEGER PRIMARY KEY, value"),
    "started": ("TARGET_INFO_SESSION_START_TIME", "utcEpochNs"),
    "gpus": ("TARGET_INFO_GPU", "id, name, uuid, cuDevice, totalMemory"),
    "cuda_devices": ("TARGET_INFO_CUDA_DEVICE", "gpuId, cudaId, pid"),
    "processes": ("PROCESSES", "pid, name"),
    "capture": ("META_DATA_CAPTURE", "name, value"),
    "export": ("META_DATA_EXPORT", "name, value"),
    "diagnostics": ("DIAGNOSTIC_EVENT", "globalPid, text"),
    "kernels": ("CUPTI_ACTIVITY_KIND_KERNEL", f"{_WORK}, demangledName"),
    "graphs": ("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", f"{_WORK}, graphId"),
    "launched_kernels": ("CUPTI_ACTIVITY_KIND_KERNEL", f"{_WORK}, demangledName, correlationId"),
    "launched_graphs": ("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", f"{_WORK}, graphId, correlationId"),
    "calls": ("CUPTI_ACTIVITY_KIND_RUNTIME", "start, end, globalTid, correlationId"),
    "ranges": ("NVTX_EVENTS", "start, end, eventType, globalTid, text, textId"),
    "memsets": ("CUPTI_ACTIVITY_KIND_MEMSET", f"{_WORK}, bytes"),
    "copies": ("CUPTI_ACTIVITY_KIND_MEMCPY", f"{_WORK}, bytes, copyKind, migrationCause, virtualAddress"),
    "gpu_faults": ("CUDA_UM_GPU_PAGE_FAULT_EVENTS", f"{_WORK}, address, numberOfPageFaults, faultAccessType"),
    "cpu_faults": ("CUDA_UM_CPU_PAGE_FAULT_EVENTS", "start, globalPid, address"),
    "switches": ("GPU_CONTEXT_SWITCH_EVENTS", "timestamp, tag, globalPid, contextId, seqNo, gpuId"),
}
_USUAL = {
    "strings": [(1, "add"), (2, "multiply")],
    "started": [(EPOCH_NS,)],
    "gpus": [(n, "Synthetic GPU", UUID.format(n), n, 16 << 30) for n in range(2)],
    "processes": [(100, "/home/someone/train"), (200, "neighbour")],
    "diagnostics": [],
}


def global_pid(pid):
    return 1 << 48 | pid << 24


def write_export(path, unused_columns=0, **tables):
    """Each keyword is a key of `TABLES` with its rows, or with None to leave a usual table out."""
    unused = "".join(f"unused{n} DEFAULT 7, " for n in range(unused_columns))
    with closing(sqlite3.connect(path)) as db, db:
        for key, rows in (_USUAL | tables).items():
            if rows is not None:
                name, columns = TABLES[key]
                names = [column.split()[0] for column in columns.split(",")]
                db.execute(f"CREATE TABLE {name} ({unused}{columns})")
                db.executemany(
                    f"INSERT INTO {name} ({','.join(names)}) VALUES (?{',?' * len(names[1:])})", rows
                )
    return path


def switches(stays, sequence=0, gpu=0):
    """Rows for stays of (pid, start, end). A start or end of None has no record."""
    marks = [
        (t, tag, pid)
        for pid, *times in stays
        for t, tag in zip(times, (RESTORE_START, SAVE_END), strict=True)
    ]
    return [
        (t_ns, tag, global_pid(pid), pid, (sequence + n) % 65536, gpu)
        for n, (t_ns, tag, pid) in enumerate(mark for mark in marks if mark[0] is not None)
    ]


def span(category, name, start_us, length_us, pid=0, **args):
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": pid,
        "tid": 7,
        "ts": start_us,
        "dur": length_us,
        "args": args,
    }


def trace(events, pid=100, **keys):
    """The text of a PyTorch trace, with the host's events that say whose it is."""
    host = [
        span("cuda_runtime", "cudaLaunchKernel", 0, 1, pid),
        {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": "python"}},
    ]
    devices = [{"id": 0, "name": "Synthetic GPU"}]
    document = {"schemaVersion": 1, "deviceProperties": devices, "traceEvents": [*host, *events]}
    return json.dumps(document | {"baseTimeNanoseconds": EPOCH_NS} | keys, indent=1)
