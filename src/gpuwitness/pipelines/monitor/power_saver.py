"""Lets an idle laptop GPU sleep while a monitor runs. Any call to the driver would keep it awake."""

from collections.abc import Callable

from gpuwitness.evidence.engine import LoadSamples, Switches
from gpuwitness.evidence.processes import Census
from gpuwitness.evidence.stream import AnyRecord, Frame
from gpuwitness.sources.nvidia.power import RuntimePower
from gpuwitness.sources.runner.observer import Observer
from gpuwitness.units import SECOND

_IDLE_NS, _LONGEST_IDLE_NS = 10 * SECOND, 3600 * SECOND
_FALLING_ASLEEP_NS = 15 * SECOND
"""The driver looks every 5 s whether the GPU has been idle since it last looked."""


def save_power(observer: Observer) -> None:
    if (power := RuntimePower()).can_sleep:
        observer.sinks.append(PowerSaver(power, observer.release).feed)


class PowerSaver:
    """Has the sources release the GPUs when nobody uses them, and take them back when one wakes.

    If something else keeps a GPU awake, we were blind for nothing, and wait longer before the next try.
    """

    def __init__(self, power: RuntimePower, release: Callable[[bool], None]) -> None:
        self._power, self._release = power, release
        self._idle_ns = _IDLE_NS
        self._used_ns: int | None = None
        self._released_ns: int | None = None
        self._has_slept = False

    def feed(self, frame: Frame) -> None:
        if self._released_ns is not None:
            self._follow_sleep(frame.t_ns, self._released_ns)
        elif self._used_ns is None or any(map(_shows_use, frame.records)):
            self._used_ns = frame.t_ns
        elif frame.t_ns - self._used_ns >= self._idle_ns:
            self._released_ns, self._has_slept = frame.t_ns, False
            self._release(True)

    def _follow_sleep(self, t_ns: int, released_ns: int) -> None:
        if self._power.sleep():
            self._has_slept = True
        elif self._has_slept or t_ns - released_ns >= _FALLING_ASLEEP_NS:
            self._idle_ns = _IDLE_NS if self._has_slept else min(8 * self._idle_ns, _LONGEST_IDLE_NS)
            self._released_ns, self._used_ns = None, t_ns
            self._release(False)


def _shows_use(record: AnyRecord) -> bool:
    """A display server keeps its graphics context while the GPU sleeps."""
    match record:
        case Census():
            return any(holder.kinds != ("graphics",) for holder in record.holders)
        case LoadSamples():
            return any(percent for _, _, percent in record.device)
    return isinstance(record, Switches)
