"""The names and meanings of the metrics. What is unknown now has no sample, so it cannot pass for idle."""

from collections.abc import Iterable, Iterator, Mapping
from typing import get_args

from prometheus_client import Metric

from gpuwitness import __version__
from gpuwitness.evidence.coverage import Kind
from gpuwitness.units import SECOND
from gpuwitness.views.prometheus.counters import AllCounters, GpuCounters, SeriesTable

_Samples = Iterable[tuple[dict[str, str], float | None]]

_TIMES = (
    ("busy", "busy_ns", "Time at work on the GPU, as estimated."),
    ("busy_low", "busy_low_ns", "The least that the time at work can have been."),
    ("busy_high", "busy_high_ns", "The most that the time at work can have been."),
    ("held", "held_ns", "Time on the GPU's engine, as measured, at work or not."),
)
_ENERGIES = (
    ("energy_joules", "Energy, by the driver's counter."),
    ("idle_energy_joules", "The part of the energy that is allocated to idle time."),
    ("unallocated_energy_joules", "The part of the energy that is neither idle nor a workload's."),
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


def of_observer(counters: AllCounters, is_fresh: bool, is_replay: bool) -> Iterator[Metric]:
    about = {"version": __version__, "mode": "replay" if is_replay else "live"}
    yield family("build_info", "The release, and whether it plays a capture.", [(about, 1)])
    yield family("up", "Whether the figures are current.", [({}, is_fresh)])
    failures = (({"source": source}, count) for source, count in counters.failures.items())
    yield family("source_failures_total", "Times that a source crashed or hung.", failures)
    overflows = counters.workloads.overflows + counters.processes.overflows
    yield family("overflows_total", "Times that a process found no room for its series.", [({}, overflows)])
    info = ((_about(totals, gpu in counters.with_mig), 1) for gpu, totals in counters.gpus.items())
    yield family("gpu_info", "What each GPU is.", info)
    yield from _coverage(counters.gpus, is_fresh)


def of_use(counters: AllCounters, new_after: int) -> Iterator[Metric]:
    """Series that were opened after interval `new_after` are given as zero."""
    yield from _devices(counters.gpus)
    yield from _clocks_and_xids(counters.gpus)
    yield from _accounts("workload", counters.workloads, counters.gpus, new_after)
    if counters.detail.per_process:
        yield from _accounts("process", counters.processes, counters.gpus, new_after)


def _coverage(gpus: Mapping[str, GpuCounters], is_fresh: bool) -> Iterator[Metric]:
    yield family(
        "gpu_covered",
        "Whether this kind of evidence is coming in.",
        (
            ({"gpu": gpu, "kind": kind}, is_fresh and kind in totals.covered)
            for gpu, totals in gpus.items()
            for kind in get_args(Kind)
        ),
    )
    yield family(
        "gpu_evidence_seconds_total",
        "Time that has been accounted for, by its best evidence.",
        (sample for gpu, totals in gpus.items() for sample in _split(gpu, "evidence", totals.evidence_ns)),
    )
    yield family(
        "gpu_gap_seconds_total",
        "Time in which something may have been missed.",
        (sample for gpu, totals in gpus.items() for sample in _split(gpu, "code", totals.gaps_ns)),
    )
    lost = (({"gpu": gpu}, totals.lost_records) for gpu, totals in gpus.items() if "trace" in totals.covered)
    yield family("gpu_lost_records_total", "Records that the trace is known to have lost.", lost)


def _devices(gpus: Mapping[str, GpuCounters]) -> Iterator[Metric]:
    sampled = ((gpu, t) for gpu, t in gpus.items() if "samples" in t.covered and t.latest.busy_ns is not None)
    busy = (({"gpu": gpu}, totals.busy_ns / SECOND) for gpu, totals in sampled)
    yield family("gpu_busy_seconds_total", "Time at work or switching, by the driver's samples.", busy)
    traced = ((gpu, totals) for gpu, totals in gpus.items() if "trace" in totals.covered)
    switching = (({"gpu": gpu}, totals.switching_ns / SECOND) for gpu, totals in traced)
    yield family("gpu_switching_seconds_total", "Time lost in switching between contexts.", switching)
    metered = {gpu: totals for gpu, totals in gpus.items() if totals.latest.energy_joules is not None}
    for name, meaning in _ENERGIES:
        joules = (({"gpu": gpu}, getattr(totals, name)) for gpu, totals in metered.items())
        yield family(f"gpu_{name}_total", meaning, joules)
    for name, figure, meaning in _GAUGES:
        readings = (({"gpu": gpu}, getattr(totals.latest, figure)) for gpu, totals in gpus.items())
        yield family(f"gpu_{name}", meaning, readings)


def _clocks_and_xids(gpus: Mapping[str, GpuCounters]) -> Iterator[Metric]:
    for clock, meaning in (("sm", "The SM clock."), ("memory", "The memory clock.")):
        ranges = ((gpu, getattr(totals.latest, f"{clock}_clock_mhz")) for gpu, totals in gpus.items())
        hertz = (({"gpu": gpu}, mhz.median * 1e6) for gpu, mhz in ranges if mhz)
        yield family(f"gpu_{clock}_clock_hertz", meaning, hertz)
    known = [(gpu, totals) for gpu, totals in gpus.items() if totals.latest.throttled_ns is not None]
    throttled = (({"gpu": gpu}, totals.throttled_ns / SECOND) for gpu, totals in known)
    yield family("gpu_throttled_seconds_total", "Time at work with the clocks held back.", throttled)
    reasons = (sample for gpu, totals in known for sample in _split(gpu, "reason", totals.throttled_by))
    yield family("gpu_throttle_reason_seconds_total", "Time throttled, by reasons that may overlap.", reasons)
    watched = ((gpu, t) for gpu, t in gpus.items() if t.xid_errors or t.latest.xid_errors is not None)
    xids = (({"gpu": gpu}, totals.xid_errors) for gpu, totals in watched)
    yield family("gpu_xid_errors_total", "Errors that the driver has reported.", xids)
    last = (({"gpu": gpu}, totals.last_xid) for gpu, totals in gpus.items())
    yield family("gpu_last_xid", "The number of the driver's last error.", last)


def _accounts(
    scope: str, table: SeriesTable, gpus: Mapping[str, GpuCounters], new_after: int
) -> Iterator[Metric]:
    all_series = table.open.items()
    rows = [({"gpu": gpu, **dict(labels)}, each, gpus[gpu].covered) for (gpu, labels), each in all_series]
    for name, figure, meaning in _TIMES:
        needs = {"trace"} if name == "held" else {"trace", "samples"}
        times = (
            (labels, 0 if series.opened > new_after else ns / SECOND)
            for labels, series, covered in rows
            if series.is_measured is not False
            and not (figure == "busy_ns" and series.lacks_estimate)
            and not covered.isdisjoint(needs)
            and (ns := getattr(series, figure)) is not None
        )
        yield family(f"{scope}_{name}_seconds_total", meaning, times)
    joules = (
        (labels, 0 if series.opened > new_after else series.energy_joules)
        for labels, series, _ in rows
        if series.energy_joules is not None and gpus[labels["gpu"]].latest.energy_joules is not None
    )
    yield family(f"{scope}_energy_joules_total", "The GPU's energy, allocated by busy time.", joules)
    memory = ((labels, series.memory_bytes) for labels, series, covered in rows if "census" in covered)
    yield family(f"{scope}_memory_bytes", "GPU memory in use.", memory)


def _about(totals: GpuCounters, has_mig: bool) -> dict[str, str]:
    gpu = totals.latest
    labels = {"gpu": gpu.uuid, "index": gpu.index, "name": gpu.name, "driver": gpu.driver}
    labels["mig"] = "true" if has_mig else None
    return {name: str(value) for name, value in labels.items() if value is not None}


def _split(gpu: str, label: str, times_ns: Mapping[str, int]) -> _Samples:
    return (({"gpu": gpu, label: value}, ns / SECOND) for value, ns in times_ns.items())
