"""The thin layer over NVML."""

import ctypes
import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, TypeVar

import pynvml

from gpuwitness.evidence.processes import ContextKind

NOT_SUPPORTED, NOT_FOUND, _INSUFFICIENT_SIZE, _TIMEOUT, _FUNCTION_NOT_FOUND = 3, 6, 7, 10, 13
_LISTS = {"compute": "Compute", "graphics": "Graphics", "mps": "MPSCompute"}
_GPM_METRICS = 1, 21, 20, 60, 61
"""Graphics load; MiB a second received and sent over PCIe; the same over NVLink."""
_ALL_LINKS = 0xFFFFFFFF
_LINK_FIELDS = [198, 197, (139, _ALL_LINKS), (138, _ALL_LINKS)]
"""Bytes received and sent over PCIe; KiB received and sent over NVLink."""
_LANE_BYTES_PER_SECOND = {1: 250e6, 2: 500e6, 3: 985e6, 4: 1969e6, 5: 3938e6, 6: 7563e6, 7: 15125e6}
"""By PCIe generation."""
_TEMPERATURE = "nvmlDeviceGetTemperature", "nvmlDeviceGetTemperatureV"
"""NVIDIA has announced the first one's removal."""
_CLOCK_EVENT_REASONS = "nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons"
"""The second is its name before release 535."""
_T = TypeVar("_T")


class GpmRates(NamedTuple):
    """Means between two GPM samples. Traffic is in bytes a second, over PCIe and NVLink together."""

    graphics_percent: float
    received: float
    sent: float


class LinkCounts(NamedTuple):
    """Bytes since some earlier time. NVLink's are 0 on a GPU without it."""

    pcie_received: int
    pcie_sent: int
    nvlink_received: int = 0
    nvlink_sent: int = 0


class NvmlError(Exception):
    """An NVML call failed. The code is NVML's, if it gave one."""

    def __init__(self, code: int | None, text: str) -> None:
        super().__init__(text)
        self.code = code


class _ProcessInfo(ctypes.Structure):
    """NVML's `nvmlProcessInfo_v2_t`."""

    _fields_ = (("pid", ctypes.c_uint), ("memory", ctypes.c_ulonglong), ("mig_instances", ctypes.c_uint * 2))


class Nvml:
    """A GPU is its index here. Every method raises `NvmlError`."""

    def __init__(self) -> None:
        self._rows = (_ProcessInfo * 256)()
        self._gpm: dict[int, Any] = {}
        self._event_sets: dict[int, Any] = {}

    def start(self) -> int:
        """Returns the number of GPUs."""
        _call(pynvml.nvmlInit)
        return int(_call(pynvml.nvmlDeviceGetCount))

    def stop(self) -> None:
        """Closes the GPUs. Handles and event sets do not outlive that."""
        for events in self._event_sets.values():
            _call(pynvml.nvmlEventSetFree, events)
        self._event_sets.clear()
        for request in self._gpm.values():
            for sample in (request.sample1, request.sample2):
                _call(pynvml.nvmlGpmSampleFree, sample)
        self._gpm.clear()
        _handle.cache_clear()
        _call(pynvml.nvmlShutdown)

    def driver(self) -> str:
        return _text(pynvml.nvmlSystemGetDriverVersion)

    def uuid(self, index: int) -> str:
        return _text(pynvml.nvmlDeviceGetUUID, _handle(index))

    def name(self, index: int) -> str:
        return _text(pynvml.nvmlDeviceGetName, _handle(index))

    def has_mig(self, index: int) -> bool:
        return bool(_call(pynvml.nvmlDeviceGetMigMode, _handle(index))[0])

    def is_vgpu(self, index: int) -> bool:
        mode = _call(pynvml.nvmlDeviceGetVirtualizationMode, _handle(index))
        return bool(mode == pynvml.NVML_GPU_VIRTUALIZATION_MODE_VGPU)

    def memory_bytes(self, index: int) -> tuple[int, int]:
        """Used and total. The first version of the call counts the driver's reserve as used."""
        memory = _call(pynvml.nvmlDeviceGetMemoryInfo, _handle(index), pynvml.nvmlMemory_v2)
        return memory.used, memory.total

    def power_watts(self, index: int) -> float:
        return float(_call(pynvml.nvmlDeviceGetPowerUsage, _handle(index)) / 1000)

    def power_limit_watts(self, index: int) -> float:
        return float(_call(pynvml.nvmlDeviceGetEnforcedPowerLimit, _handle(index)) / 1000)

    def energy_millijoules(self, index: int) -> int:
        return int(_call(pynvml.nvmlDeviceGetTotalEnergyConsumption, _handle(index)))

    def temperature_celsius(self, index: int) -> float:
        return float(_call_either(_TEMPERATURE, _handle(index), pynvml.NVML_TEMPERATURE_GPU))

    def sm_mhz(self, index: int) -> int:
        return int(_call(pynvml.nvmlDeviceGetClockInfo, _handle(index), pynvml.NVML_CLOCK_SM))

    def memory_mhz(self, index: int) -> int:
        return int(_call(pynvml.nvmlDeviceGetClockInfo, _handle(index), pynvml.NVML_CLOCK_MEM))

    def clock_event_reasons(self, index: int) -> int:
        """A bit for each."""
        return int(_call_either(_CLOCK_EVENT_REASONS, _handle(index)))

    def next_xid(self, index: int) -> int | None:
        """None if no error is waiting. The driver keeps them from the first call for this GPU on."""
        if index not in self._event_sets:
            self._event_sets[index] = _xid_event_set(index)
        try:
            return int(_call(pynvml.nvmlEventSetWait_v2, self._event_sets[index], 0).eventData)
        except NvmlError as error:
            if error.code != _TIMEOUT:
                raise
        return None

    def holders(self, index: int, kind: ContextKind) -> list[tuple[int, int]]:
        """(pid, bytes). Called directly, since pynvml insists on a version that some drivers lack."""
        while True:
            count = ctypes.c_uint(len(self._rows) // 2)  # 535.54 writes rows that are a third longer
            status = _list_function(kind)(_handle(index), ctypes.byref(count), self._rows)
            if status == 0:
                return [(row.pid, row.memory) for row in self._rows[: count.value]]
            if status != _INSUFFICIENT_SIZE or count.value <= len(self._rows) // 2:
                raise NvmlError(status, f"NVML: {pynvml.NVMLError(status)}")
            self._rows = (_ProcessInfo * (4 * count.value))()

    def pcie_bytes_per_second(self, index: int) -> int:
        """The most in one direction. An idle link slows down, so this is the rate that it can reach."""
        generation = _call(pynvml.nvmlDeviceGetMaxPcieLinkGeneration, _handle(index))
        lanes = _call(pynvml.nvmlDeviceGetCurrPcieLinkWidth, _handle(index))
        if not (rate := int(_LANE_BYTES_PER_SECOND.get(generation, 0) * lanes)):
            raise NvmlError(NOT_SUPPORTED, "NVML gives no PCIe link")
        return rate

    def gpm_rates(self, index: int) -> GpmRates | None:
        """Since the last call for this GPU. None for the first, and after one that failed."""
        is_first = index not in self._gpm
        request = self._gpm.pop(index, None) or _gpm_request()
        # Copied, since a field of a ctypes structure is a view of it.
        older, newer = (type(each).from_buffer_copy(each) for each in (request.sample2, request.sample1))
        request.sample1, request.sample2 = older, _call(pynvml.nvmlGpmSampleGet, _handle(index), newer)
        self._gpm[index] = request
        if is_first:
            return None
        metrics = _call(pynvml.nvmlGpmMetricsGet, request).metrics[: len(_GPM_METRICS)]
        graphics, *pcie = (math.nan if metric.nvmlReturn else metric.value for metric in metrics[:3])
        nvlink = [0 if metric.nvmlReturn else metric.value for metric in metrics[3:]]
        rates = GpmRates(graphics, (pcie[0] + nvlink[0]) * 2**20, (pcie[1] + nvlink[1]) * 2**20)
        return rates if all(0 <= rate < 2**50 for rate in rates) else None

    def link_counts(self, index: int) -> LinkCounts:
        fields = _call(pynvml.nvmlDeviceGetFieldValues, _handle(index), _LINK_FIELDS)
        if status := fields[0].nvmlReturn or fields[1].nvmlReturn:
            raise NvmlError(status, f"NVML: {pynvml.NVMLError(status)}")
        nvlink = (0 if field.nvmlReturn else field.value.ullVal << 10 for field in fields[2:])
        return LinkCounts(fields[0].value.uiVal, fields[1].value.uiVal, *nvlink)

    def device_samples(self, index: int, after_us: int) -> list[tuple[int, int]]:
        """(Unix microseconds, percent)."""
        kind = pynvml.NVML_GPU_UTILIZATION_SAMPLES
        _, samples = _call(pynvml.nvmlDeviceGetSamples, _handle(index), kind, after_us)
        return [(sample.timeStamp, sample.sampleValue.uiVal) for sample in samples]

    def process_samples(self, index: int, after_us: int) -> list[tuple[int, int, int]]:
        """(Unix microseconds, pid, percent)."""
        samples = _call(pynvml.nvmlDeviceGetProcessUtilization, _handle(index), after_us)
        return [(sample.timeStamp, sample.pid, sample.smUtil) for sample in samples]


def optional(query: Callable[..., _T], *arguments: int) -> _T | None:
    """None if NVML does not answer."""
    try:
        return query(*arguments)
    except NvmlError:
        return None


def _call(function: Callable[..., Any], *arguments: object) -> Any:
    try:
        return function(*arguments)
    except pynvml.NVMLError as error:
        raise NvmlError(error.value, f"NVML: {error}") from error


def _call_either(names: tuple[str, ...], *arguments: object) -> Any:
    """The first that both pynvml and the driver have."""
    for function in filter(None, (getattr(pynvml, name, None) for name in names)):
        try:
            return _call(function, *arguments)
        except NvmlError as error:
            if error.code != _FUNCTION_NOT_FOUND:
                raise
    raise NvmlError(_FUNCTION_NOT_FOUND, f"this NVML has no {names[0]}")


def _text(function: Callable[..., Any], *arguments: object) -> str:
    try:
        return str(_call(function, *arguments))
    except UnicodeDecodeError as error:
        return error.object.decode(errors="replace")


def _xid_event_set(index: int) -> Any:
    handle, events = _handle(index), _call(pynvml.nvmlEventSetCreate)
    try:
        _call(pynvml.nvmlDeviceRegisterEvents, handle, pynvml.nvmlEventTypeXidCriticalError, events)
    except NvmlError:
        _call(pynvml.nvmlEventSetFree, events)
        raise
    return events


def _gpm_request() -> Any:
    request = pynvml.c_nvmlGpmMetricsGet_t()
    request.version, request.numMetrics = pynvml.NVML_GPM_METRICS_GET_VERSION, len(_GPM_METRICS)
    request.sample1, request.sample2 = _call(pynvml.nvmlGpmSampleAlloc), _call(pynvml.nvmlGpmSampleAlloc)
    for metric, number in zip(request.metrics, _GPM_METRICS, strict=False):
        metric.metricId = number
    return request


@cache
def _handle(index: int) -> Any:
    return _call(pynvml.nvmlDeviceGetHandleByIndex, index)


@cache
def _list_function(kind: ContextKind) -> Any:
    library = ctypes.CDLL("libnvidia-ml.so.1")
    for version in ("v3", "v2"):
        if function := getattr(library, f"nvmlDeviceGet{_LISTS[kind]}RunningProcesses_{version}", None):
            return function
    raise NvmlError(_FUNCTION_NOT_FOUND, f"this NVML cannot list {kind} processes")
