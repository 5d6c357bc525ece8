"""Waits until nobody who would spoil a run is using the GPU."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress

from gpuwitness.analysis.gpu_selection import select_gpus
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.device import Device
from gpuwitness.analysis.measure.totals import Totals
from gpuwitness.analysis.summary.build import build_report
from gpuwitness.errors import GpuwitnessError
from gpuwitness.evidence.job import Job
from gpuwitness.pipelines.run.ranks import OtherRanks
from gpuwitness.pipelines.run.request import Request
from gpuwitness.report import ProcessReport
from gpuwitness.sources.runner.observer import Observer
from gpuwitness.units import MS, SECOND

QUIET_NS = 9 * SECOND // 10
_IDLE_NS = 5 * MS
"""A context that stays on the engine without a switch is idle if its estimated work is less than this."""
_LOOKS = 600
"""Then we begin afresh, since an analysis with a job remembers every process that it has seen."""

OnBusy = Callable[[list[ProcessReport]], None]


def wait_until_quiet(request: Request, on_busy: OnBusy) -> None:
    """Returns after about a second without such use, or at once if no GPU can be seen."""
    while not _becomes_quiet(request, on_busy):
        pass


def gpus_to_wait_for(devices: Collection[Device], request: Request) -> Collection[Device]:
    """`CUDA_VISIBLE_DEVICES` may number them otherwise, which can cost a retry but never a wrong verdict."""
    if devices and request.rules.gpus:
        return select_gpus(devices, request.rules.gpus)
    visible = request.environment.get(b"CUDA_VISIBLE_DEVICES", b"").decode(errors="replace")
    with suppress(GpuwitnessError):
        return select_gpus(devices, visible.replace(",", " ").split()) or devices
    return devices


def _becomes_quiet(request: Request, on_busy: OnBusy) -> bool:
    with Observer(request.sources, request.timeouts) as observer:
        analysis = Analysis(step_ns=SECOND)
        observer.sinks.append(analysis.feed)
        if request.launch:
            observer.sinks.append(OtherRanks(request.launch, observer.emit).feed)
        observer.begin()
        observer.emit(Job(time.monotonic_ns(), (), request.roots, request.rules), request.scope)
        devices, busy = gpus_to_wait_for(list(analysis.devices.values()), request), []
        for _ in range(_LOOKS if devices else 0):
            if not (busy := _look(observer, analysis, devices)):
                break
            on_busy(busy)
        observer.end()
    return not busy


def _look(observer: Observer, analysis: Analysis, devices: Collection[Device]) -> list[ProcessReport]:
    """Who would have spoilt a run in the next second."""
    since_ns = min(device.settled_ns for device in devices)
    analysis.totals = Totals(since_ns)
    while min(device.settled_ns for device in devices) < since_ns + QUIET_NS:
        observer.pump()
    uuids = {device.gpu.uuid for device in devices}
    gpus = (gpu for gpu in build_report(analysis).gpus if gpu.uuid in uuids)
    return [row for gpu in gpus for row in gpu.processes if _spoils(row)]


def _spoils(row: ProcessReport) -> bool:
    return row.role in ("other", "unknown", "system") and bool(row.stays or (row.busy_ns or 0) > _IDLE_NS)
