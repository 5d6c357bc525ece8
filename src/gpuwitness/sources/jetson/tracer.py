"""The trace as evidence, in the one process that holds the device."""

from collections.abc import Iterator

from gpuwitness.evidence.coverage import Coverage, Gap
from gpuwitness.evidence.engine import KERNEL_PID, ClockPair, LoadSamples
from gpuwitness.evidence.stream import AnyRecord
from gpuwitness.sources.jetson import BACKEND, UUID, engine_status, nvmap
from gpuwitness.sources.jetson.board import Board
from gpuwitness.sources.jetson.ctxsw import CtxswDevice, Event
from gpuwitness.sources.jetson.engine_status import Seat
from gpuwitness.sources.jetson.kernel_log import KernelLog
from gpuwitness.sources.jetson.load import Gauge
from gpuwitness.sources.jetson.nodes import Nodes
from gpuwitness.sources.jetson.switches import Translator
from gpuwitness.sources.system import Clock, Files
from gpuwitness.units import MS, SECOND

_GAUGE_LAG_NS = 400 * MS
"""The gauge may be an average that remembers an earlier resident for this long."""
_FIRST_CHECK_NS, _NEXT_CHECK_NS = SECOND, 5 * SECOND
"""How long a silence may last before debugfs is asked whether it is real."""


class Tracer:
    """Raises `OSError` and `UnknownLayout`, after which it only needs closing."""

    def __init__(self, nodes: Nodes, files: Files, clock: Clock) -> None:
        self._files, self._clock = files, clock
        self._gauge, self._translator = Gauge(files), Translator(Board(files).tick_ns())
        self.device = CtxswDevice(nodes)
        self._log = KernelLog(nodes)
        self._heard_ns = self._check_ns = 0
        """When the trace last had something to say, and when to check on it if it says no more."""
        self._cannot_check = not (self._log.is_open or nvmap.is_readable(files))
        """Without nvmap's list no run is exclusive, so a switch that a restart discards clears nobody."""
        self._was_enabled_again = False

    @property
    def engine_is_empty(self) -> bool:
        return self._translator.resident is Seat.EMPTY

    def open(self) -> Iterator[AnyRecord]:
        self.device.start()
        resident = engine_status.resident(self._files)
        list(self._translator.seat(resident, 0))
        clock = self._read_clock()
        if (drain := self.device.drain()).entries:  # switches have overtaken what debugfs said
            self._translator.lose_sight()
            list(self._translator.translate(drain))
        if any(entry.event == Event.ENGINE_RESET for entry in drain.entries):
            list(self._restart("the engine was reset"))
        self._note_life()
        yield Coverage(
            UUID,
            "trace",
            blind_to=("copy", "video", "DLA"),
            silent_loss=not self._log.is_open,
            needs_census=True,
            untried=BACKEND,
            evicts_idle=True,
            starts_empty=self.engine_is_empty,
        )
        yield clock
        yield from self._translator.begin(clock.gpu_ns)

    def poll(self, final: bool) -> Iterator[AnyRecord]:
        yield (clock := self._read_clock())
        # Asked before the drain, so that any switch that could make the answer stale is in the drain.
        is_due = final or clock.before_ns >= self._check_ns
        resident = engine_status.resident(self._files) if is_due else Seat.UNKNOWN
        drain = self.device.drain()
        was_reset = any(entry.event == Event.ENGINE_RESET for entry in drain.entries)
        was_off, self._was_enabled_again = self._was_enabled_again and bool(drain.entries), False
        if (has_lost := self._log.tells_of_loss()) or was_reset or was_off:
            yield self._translator.lose_sight()  # we are not told where among these entries it happened
        yield from self._translator.translate(drain)
        if was_reset:
            yield from self._restart("the engine was reset")
        elif has_lost:
            yield from self._restart(
                "the kernel log says that the hardware's buffer overflowed or is damaged"
            )
        elif drain.entries:
            if was_off:
                yield self._stall("it was silent under load until it was switched on again")
            self._note_life()
        else:
            if is_due and self._cannot_check:
                self._enable_under_load()
            elif is_due:
                yield from self._check_silence(resident, clock.gpu_ns)
            yield from self._sample_resident()

    def close(self) -> None:
        self._log.close()
        self.device.close()

    def _read_clock(self) -> ClockPair:
        before_ns = self._clock.now_ns()
        gpu_ns = self._translator.ns(self.device.ticks())
        return ClockPair(UUID, before_ns, gpu_ns, self._clock.now_ns())

    def _note_life(self) -> None:
        self._heard_ns = self._clock.now_ns()
        self._check_ns = self._heard_ns + _FIRST_CHECK_NS

    def _restart(self, why: str) -> Iterator[AnyRecord]:
        """A reset turns the trace off, and a damaged record stops it for good."""
        self.device.start()
        yield self._translator.lose_sight()
        yield self._stall(why)
        self._note_life()

    def _stall(self, why: str) -> Gap:
        return Gap(UUID, "trace_stalled", self._heard_ns, self._clock.now_ns(), why)

    def _enable_under_load(self) -> None:
        """On Xavier and Orin an overflow turns the trace off. If switches follow at once, it was off."""
        if self._load_percent():
            self.device.start()
            self._was_enabled_again, self._check_ns = True, self._clock.now_ns() + _NEXT_CHECK_NS

    def _check_silence(self, resident: int | Seat, gpu_ns: int) -> Iterator[AnyRecord]:
        """A dead trace and a resident that never switches are equally silent."""
        self._check_ns = self._clock.now_ns() + _NEXT_CHECK_NS
        traced = self._translator.resident
        if traced is Seat.UNKNOWN:
            yield from self._translator.seat(resident, gpu_ns)
        elif resident not in (traced, Seat.UNKNOWN) and traced != KERNEL_PID:
            detail = f"it has {_who(traced)} on the engine, and the driver has {_who(resident)}"
            yield from self._restart(detail)

    def _sample_resident(self) -> Iterator[LoadSamples]:
        """The only sign that a context which is never switched out does any work."""
        resident, now_ns = self._translator.resident, self._clock.now_ns()
        is_own_load = now_ns - self._heard_ns >= _GAUGE_LAG_NS and resident != KERNEL_PID
        if isinstance(resident, int) and is_own_load and (percent := self._load_percent()):
            yield LoadSamples(UUID, [], [(now_ns, resident, percent)])

    def _load_percent(self) -> float | None:
        try:
            return self._gauge.percent()
        except (OSError, ValueError):  # the load source says why
            return None


def _who(resident: int | Seat) -> str:
    return f"pid {resident}" if isinstance(resident, int) else "nobody"
