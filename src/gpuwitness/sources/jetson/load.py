"""The whole GPU's load, from a gauge in sysfs that anybody may read."""

import errno
import math
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from gpuwitness.evidence.coverage import Coverage
from gpuwitness.evidence.engine import LoadSamples
from gpuwitness.evidence.stream import AnyRecord
from gpuwitness.sources.jetson import BACKEND, UUID, refusals
from gpuwitness.sources.jetson.board import Board
from gpuwitness.sources.system import Clock, Files
from gpuwitness.units import MS, SECOND

_FIRMWARE_PERIOD_NS = SECOND // 60
_AGE_NS = _FIRMWARE_PERIOD_NS // 2
"""How old a reading is on average."""
_SAMPLE_NS = 200 * MS
_LATE_NS = 6 * _FIRMWARE_PERIOD_NS
"""A reading says nothing about a pause this long before it."""
_AVERAGE_NS = 17 * _FIRMWARE_PERIOD_NS
"""The driver has the firmware keep a moving average of this length."""
_RAMP_READINGS = 8
_RAMP_NS = _RAMP_READINGS * _FIRMWARE_PERIOD_NS
"""A sample is held back this long, in case the first ramp began in it."""


class _Reading(NamedTuple):
    """One value of the gauge."""

    t_ns: int
    percent: float


class Gauge:
    """The sysfs file that has the load."""

    def __init__(self, files: Files) -> None:
        self._files, self._folder = files, Board(files).folder()

    def percent(self) -> float:
        """Raises `OSError` and `ValueError`."""
        if self._folder is None:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory", "/sys/devices/gpu.0/load")
        text = self._files.read(f"{self._folder}/load").strip()
        if not text.isdigit() or int(text) > 1000:
            raise ValueError(f"{self._folder}/load holds {text[:20]!r}, not a number from 0 to 1000")
        return int(text) / 10


class _Behaviour:
    """Nothing says whether the gauge shows the firmware's last sample or its average, so we go by its moves.

    An average cannot jump, and turns each change of load into a ramp.
    """

    def __init__(self) -> None:
        self._levels: deque[float] = deque(maxlen=_RAMP_READINGS)
        self._has_ramped = self._has_jumped = False

    @property
    def averages(self) -> bool:
        return self._has_ramped and not self._has_jumped

    def add(self, earlier: _Reading, later: _Reading) -> None:
        if change := abs(later.percent - earlier.percent):
            self._has_jumped |= change > 100 * (later.t_ns - earlier.t_ns + _FIRMWARE_PERIOD_NS) / _AVERAGE_NS
            self._levels.append(later.percent)
            rising = sorted(levels := list(self._levels))
            self._has_ramped |= len(levels) == _RAMP_READINGS and levels in (rising, rising[::-1])


class LoadSource:
    """The gauge keeps no history, so it is read as often as the firmware sets it."""

    period_ns = _FIRMWARE_PERIOD_NS

    def __init__(self, files: Files | None = None, clock: Clock | None = None) -> None:
        self._files, self._clock = files or Files(), clock or Clock()
        self._gauge, self._behaviour = Gauge(self._files), _Behaviour()
        self._is_working: bool | None = None
        self._readings: list[_Reading] = []
        """The first is where the next sample starts."""

    def open(self) -> Iterator[AnyRecord]:
        yield Board(self._files).gpu()
        yield from self.poll(final=False)

    def poll(self, final: bool) -> Iterator[AnyRecord]:
        try:
            reading = _Reading(percent=self._gauge.percent(), t_ns=self._clock.now_ns())
        except (OSError, ValueError) as error:
            yield from self._flush()
            if self._is_working is not False:
                yield refusals.load(error)
            self._is_working = False
            return
        if not self._is_working:
            self._is_working = True
            yield Coverage(UUID, "samples", blind_to=("video", "DLA"), untried=BACKEND)
        if self._readings and reading.t_ns - self._readings[-1].t_ns > _LATE_NS:
            yield from self._flush()
        if self._readings:
            self._behaviour.add(self._readings[-1], reading)
        self._readings.append(reading)
        if final:
            yield from self._flush()
        elif reading.t_ns >= self._due_ns + _RAMP_NS:
            yield from self._take_sample()

    def close(self) -> None:
        """Nothing is kept open."""

    @property
    def _due_ns(self) -> int:
        """Where the next sample ends."""
        return self._readings[0].t_ns + (_AVERAGE_NS - _AGE_NS if self._behaviour.averages else _SAMPLE_NS)

    def _flush(self) -> Iterator[LoadSamples]:
        while len(self._readings) > 1:
            yield from self._take_sample()
        self._readings = []

    def _take_sample(self) -> Iterator[LoadSamples]:
        """Of a gauge that averages, a single reading is the sample. Averaging again would delay it."""
        count = bisect_left(self._readings, self._due_ns, key=lambda reading: reading.t_ns) + 1
        readings = self._readings[:count]
        del self._readings[: len(readings) - 1]
        start_ns, (end_ns, percent) = readings[0].t_ns, readings[-1]
        if start_ns == end_ns:
            return
        if self._behaviour.averages:
            start_ns = min(start_ns, end_ns - _AVERAGE_NS)
        else:
            percent = sum(b.percent * (b.t_ns - a.t_ns) for a, b in pairwise(readings)) / (end_ns - start_ns)
        whole = float(math.floor(round(percent, 6)))  # evidence has it cut off
        yield LoadSamples(UUID, [(start_ns - _AGE_NS, end_ns - _AGE_NS, whole)], [])
