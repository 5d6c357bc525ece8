"""Follows NVML's history of load samples for one GPU."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from gpuwitness.evidence.engine import LoadSamples
from gpuwitness.sources.nvidia.nvml import NOT_FOUND, NOT_SUPPORTED, Nvml, NvmlError
from gpuwitness.sources.system import Clock
from gpuwitness.units import MS, SECOND, US

_LONGEST_PERIOD_NS = 1200 * MS
"""NVML documents periods from 1/6 s to 1 s. A longer step means that samples are missing."""

_Sample = TypeVar("_Sample", tuple[int, int], tuple[int, int, int])


class Sampler:
    """Keeps a cursor in each of NVML's two histories."""

    def __init__(self, nvml: Nvml, clock: Clock, index: int, uuid: str) -> None:
        self._nvml, self._clock, self._index, self._uuid = nvml, clock, index, uuid
        # A sample's period starts at the sample before, so reach back for one. A cursor of 0 would ask
        # for a long average instead.
        self._device_ns = clock.now_ns() - SECOND
        self._process_ns = clock.now_ns()
        self._has_previous = False

    def read(self) -> Iterator[LoadSamples]:
        """The cursors are monotonic, so that setting the date does not strand them."""
        offset_ns = self._clock.wall_ns() - self._clock.now_ns()
        device = []
        for wall_us, percent in self._since(self._nvml.device_samples, self._device_ns + offset_ns):
            end_ns = wall_us * US - offset_ns
            if self._has_previous and end_ns - self._device_ns <= _LONGEST_PERIOD_NS:
                device.append((self._device_ns, end_ns, float(percent)))
            self._device_ns, self._has_previous = end_ns, True
        processes = []
        try:
            samples = self._since(self._nvml.process_samples, self._process_ns + offset_ns)
            for wall_us, pid, percent in samples:
                self._process_ns = wall_us * US - offset_ns
                processes.append((self._process_ns, pid, float(percent)))
        except NvmlError as error:
            if not device and error.code != NOT_SUPPORTED:  # some GPUs have only the device's
                raise
        if device or processes:
            yield LoadSamples(self._uuid, device, processes)

    def _since(self, query: Callable[[int, int], list[_Sample]], wall_ns: int) -> list[_Sample]:
        after_us = (wall_ns + 5 * MS) // US  # the same sample comes back with a slightly different time
        try:
            samples = query(self._index, after_us)
        except NvmlError as error:
            if error.code == NOT_FOUND:  # nothing new, which is neither an error nor a zero
                return []
            raise
        now_us = (self._clock.wall_ns() + 50 * MS) // US
        return sorted(sample for sample in samples if after_us < sample[0] <= now_us and sample[-1] <= 100)
