"""The names and meanings of the metrics. What is unknown now has no sample, so it cannot pass for idle."""

from collections.abc import Iterable, Iterator, Mapping
from typing import get_args

from prometheus_client import Metric

from gpuwitness import __version__
from gpuwitness.evidence.coverage import Kind
from gpuwitness.exporter.accounts import Accounts
from gpuwitness.exporter.books import Books, GpuBook
from gpuwitness.units import SECOND

_Samples = Iterable[tuple[dict[str, str], float | None]]

_TIMES = (
    ("busy", "busy_ns", "Time at work on the GPU, as estimated."),
    ("busy_low", "busy_low_ns", "The least that the time at work can have been."),
    ("busy_high", "busy_high_ns", "The most that the time at work can have been."),
    ("held", "held_ns", "Time on the GPU's engine, as measured, at work or not."),
)
_GAUGES = (
    ("memory_used_bytes", "memory_used_bytes", "Memory in use."),
    ("memory_size_bytes", "memory_total_bytes", "Memory in all."),
    ("power_watts", "power_watts", "Power draw."),
    ("power_limit_watts", "power_limit_watts", "The limit on power draw."),
    ("temperature_celsius", "temperature_celsius", "Temperature."),
)


def family(name: str, meaning: str, samples: _Samples) -> Metric:
    name = f"gpuwitness_{name}"
    metric = Metric(name.removesuffix("_total"), meaning, "counter" if name.endswith("_total") else "gauge")
    for labels, value in samples:
        if value is not None:
            metric.add_sample(name, labels, value)
    return metric


def of_observer(books: Books, is_fresh: bool, is_replay: bool) -> Iterator[Metric]:
    about = {"version": __version__, "mode": "replay" if is_replay else "live"}
    yield family("build_info", "The release, and whether it plays a capture.", [(about, 1)])
    yield family("up", "Whether the figures are current.", [({}, is_fresh)])
    failures = (({"source": source}, count) for source, count in books.failures.items())
    yield family("source_failures_total", "Times that a source crashed or hung.", failures)
    overflows = books.workloads.overflows + books.processes.overflows
    yield family("overflows_total", "Times that a process found no room for its series.", [({}, overflows)])
    yield from _coverage(books.gpus, is_fresh)


def of_use(books: Books, new_after: int) -> Iterator[Metric]:
    """Accounts that were opened after interval `new_after` are given as zero."""
    yield from _devices(books.gpus)
    yield from _accounts("workload", books.workloads, books.gpus, new_after)
    if books.detail.per_process:
        yield from _accounts("process", books.processes, books.gpus, new_after)


def _coverage(gpus: Mapping[str, GpuBook], is_fresh: bool) -> Iterator[Metric]:
    yield family("gpu_info", "What each GPU is.", ((_about(book), 1) for book in gpus.values()))
    yield family(
        "gpu_covered",
        "Whether this kind of evidence is coming in.",
        (
            ({"gpu": gpu, "kind": kind}, is_fresh and kind in book.covered)
            for gpu, book in gpus.items()
            for kind in get_args(Kind)
        ),
    )
    yield family(
        "gpu_evidence_seconds_total",
        "Time that has been accounted for, by its best evidence.",
        (sample for gpu, book in gpus.items() for sample in _split(gpu, "evidence", book.evidence_ns)),
    )
    yield family(
        "gpu_gap_seconds_total",
        "Time in which something may have been missed.",
        (sample for gpu, book in gpus.items() for sample in _split(gpu, "code", book.gaps_ns)),
    )
    lost = (({"gpu": gpu}, book.lost_records) for gpu, book in gpus.items() if "trace" in book.covered)
    yield family("gpu_lost_records_total", "Records that the trace is known to have lost.", lost)


def _devices(gpus: Mapping[str, GpuBook]) -> Iterator[Metric]:
    sampled = (
        (gpu, book)
        for gpu, book in gpus.items()
        if "samples" in book.covered and book.latest.busy_ns is not None
    )
    busy = (({"gpu": gpu}, book.busy_ns / SECOND) for gpu, book in sampled)
    yield family("gpu_busy_seconds_total", "Time at work or switching, by the driver's samples.", busy)
    traced = ((gpu, book) for gpu, book in gpus.items() if "trace" in book.covered)
    switching = (({"gpu": gpu}, book.switching_ns / SECOND) for gpu, book in traced)
    yield family("gpu_switching_seconds_total", "Time lost in switching between contexts.", switching)
    for name, figure, meaning in _GAUGES:
        readings = (({"gpu": gpu}, getattr(book.latest, figure)) for gpu, book in gpus.items())
        yield family(f"gpu_{name}", meaning, readings)


def _accounts(
    scope: str, accounts: Accounts, gpus: Mapping[str, GpuBook], new_after: int
) -> Iterator[Metric]:
    rows = [
        ({"gpu": gpu, **dict(labels)}, account, gpus[gpu].covered)
        for (gpu, labels), account in accounts.open.items()
    ]
    for name, figure, meaning in _TIMES:
        needs = {"trace"} if name == "held" else {"trace", "samples"}
        times = (
            (labels, 0 if account.opened > new_after else ns / SECOND)
            for labels, account, covered in rows
            if account.is_measured is not False
            and not (figure == "busy_ns" and account.lacks_estimate)
            and not covered.isdisjoint(needs)
            and (ns := getattr(account, figure)) is not None
        )
        yield family(f"{scope}_{name}_seconds_total", meaning, times)
    memory = ((labels, account.memory_bytes) for labels, account, covered in rows if "census" in covered)
    yield family(f"{scope}_memory_bytes", "GPU memory in use.", memory)


def _about(book: GpuBook) -> dict[str, str]:
    gpu = book.latest
    labels = {"gpu": gpu.uuid, "index": gpu.index, "name": gpu.name, "driver": gpu.driver}
    return {name: str(value) for name, value in labels.items() if value is not None}


def _split(gpu: str, label: str, times_ns: Mapping[str, int]) -> _Samples:
    return (({"gpu": gpu, label: value}, ns / SECOND) for value, ns in times_ns.items())
