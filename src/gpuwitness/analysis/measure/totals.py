"""The steps in which the analysis settles time, and their sums over a period."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from gpuwitness.analysis.measure.energy import Energy
from gpuwitness.analysis.measure.load.slots import Shares
from gpuwitness.analysis.measure.process_table import RESIDENT, UNSEEN, Owner
from gpuwitness.intervals import Interval, Ints
from gpuwitness.report.bars import Bars
from gpuwitness.report.figures import MOST_UNSAMPLED, Figures
from gpuwitness.units import FOREVER


def unattributed(is_preexisting: bool) -> list[Owner]:
    """Those whose time may have been a process's own, and so is in its upper bound."""
    return [UNSEEN, RESIDENT] if is_preexisting else [UNSEEN]


@dataclass(frozen=True)
class Step:
    """A settled stretch of one GPU's time. Steps follow each other without a hole."""

    gpu: str
    shares: Shares
    stays: dict[Owner, tuple[Ints, Ints]]
    """Starts and ends, uncut, so a long stay is in several steps. An open one ends at `FOREVER`."""
    traced: bool
    attached_ns: int | None = None
    """When the trace began. The stay that was under way then is given this start, but it was no switch."""
    copy_owner: Owner | None = None
    """Whose busy time includes copies, and so may be more than its time on the engine."""
    energy: Energy | None = None

    @property
    def start_ns(self) -> int:
        return int(self.shares.slots.edges[0])

    @property
    def end_ns(self) -> int:
        return int(self.shares.slots.edges[-1])

    def stays_in(self, owner: Owner, start_ns: int, end_ns: int) -> Bars:
        """Cut to the period. A stay is counted where it begins."""
        start, end = self.stays[owner]
        begins = (start >= start_ns) & (start < end_ns) & ((start != self.attached_ns) | (end == start))
        start, end = np.maximum(start, start_ns), np.minimum(end, end_ns)
        present = (end > start) | begins
        start, end = start[present], np.maximum.accumulate(end[present])  # packets may overlap
        held_ns = np.minimum(end - start, np.diff(end, prepend=start[:1]))
        return Bars(start, end, held_ns, begins[present].astype(np.int64))


@dataclass(slots=True)
class Use:
    """One owner's time on one GPU, before it is finished as `Figures`."""

    held_ns: int = 0
    busy_ns: float = 0
    low_ns: float = 0
    high_ns: float = 0
    stays: int = 0
    first_ns: int = FOREVER
    last_ns: int = -FOREVER
    unknown_ns: float = 0
    """The part of `high_ns` for which no sample says how much work there was."""
    joules: float = 0

    @property
    def is_known(self) -> bool:
        """Whether `busy_ns` is worth giving beside its bounds."""
        return self.unknown_ns <= MOST_UNSAMPLED * self.high_ns

    def finished(self, anyones: "Use | None" = None) -> Figures:
        """The one place where figures are finished. `anyones` is the `unattributed` time.

        Its work may or may not have been this owner's, so here it is as unknown as unsampled time.
        """
        most = self
        if anyones:
            most += replace(anyones, unknown_ns=max(anyones.unknown_ns, anyones.busy_ns))
        busy_ns = round(self.busy_ns) if most.is_known else None
        return Figures(self.held_ns, busy_ns, round(self.low_ns), round(max(most.high_ns, self.busy_ns)))

    def at_most(self, most_ns: int) -> "Use":
        busy_ns, low_ns, high_ns = (min(ns, most_ns) for ns in (self.busy_ns, self.low_ns, self.high_ns))
        return replace(self, busy_ns=busy_ns, low_ns=low_ns, high_ns=high_ns)

    def __add__(self, other: "Use") -> "Use":
        return Use(
            self.held_ns + other.held_ns,
            self.busy_ns + other.busy_ns,
            self.low_ns + other.low_ns,
            self.high_ns + other.high_ns,
            self.stays + other.stays,
            min(self.first_ns, other.first_ns),
            max(self.last_ns, other.last_ns),
            self.unknown_ns + other.unknown_ns,
            self.joules + other.joules,
        )


@dataclass
class GpuTotals:
    """One GPU's time in a period, by owner."""

    uses: dict[Owner, Use] = field(default_factory=lambda: defaultdict(Use))
    switching_ns: float = 0
    traced_ns: int = 0
    sampled_ns: float = 0
    """The time for which the device's load is known."""
    device_busy_ns: float = 0
    period: Interval | None = None
    """From the first step to the last."""
    metered_ns: int = 0
    """The time for which the energy is known."""
    metered_joules: float = 0
    idle_joules: float = 0

    @property
    def joules(self) -> float | None:
        """None unless nearly all of the period was metered."""
        length_ns = self.period.length_ns if self.period else FOREVER
        return self.metered_joules if self.metered_ns >= 0.99 * length_ns else None


class Totals:
    """Adds up the part of each step that lies between `from_ns` and `to_ns`."""

    def __init__(self, from_ns: int = -FOREVER, to_ns: int = FOREVER) -> None:
        self.from_ns, self.to_ns = from_ns, to_ns
        self.gpus: dict[str, GpuTotals] = defaultdict(GpuTotals)
        self.idle_outside: set[int] = set()
        """Ends of the period beyond which the job did nothing. A load sample across one counts in full."""

    @property
    def period(self) -> Interval:
        """What the figures cover: from `from_ns` to `to_ns`, and the samples that count in full."""
        parts = [(self.from_ns, self.to_ns), *(gpu.period for gpu in self.gpus.values() if gpu.period)]
        return Interval(min(start_ns for start_ns, _ in parts), max(end_ns for _, end_ns in parts))

    def add(self, step: Step) -> None:
        start_ns = max(step.start_ns, self._widened(self.from_ns, step).start_ns)
        end_ns = min(step.end_ns, self._widened(self.to_ns, step).end_ns)
        if start_ns >= end_ns:
            return
        totals, shares, slots = self.gpus[step.gpu], step.shares, step.shares.slots
        inside = np.diff(np.clip(slots.edges, start_ns, end_ns)).astype(np.float64)
        fraction, outside = inside / slots.length, (slots.length - inside)[:, None]
        # Where the period cuts a slot, the work may have been on either side.
        low = np.maximum(shares.low - outside, 0).sum(0)
        high = np.minimum(shares.high, inside[:, None]).sum(0)
        figures = np.array([fraction @ shares.busy, low, high, fraction @ shares.unknown]).T.tolist()
        joules = [0.0] * len(figures)
        if energy := step.energy:
            joules = (fraction @ energy.by_owner).tolist()
            totals.metered_ns += end_ns - start_ns
            totals.metered_joules += float(fraction @ energy.whole)
            totals.idle_joules += float(fraction @ energy.idle)
        for owner, times_ns, own_joules in zip(shares.owners, figures, joules, strict=True):
            use = Use(joules=own_joules)
            if owner in step.stays and len((cut := step.stays_in(owner, start_ns, end_ns)).start):
                use.held_ns, use.stays = int(cut.held_ns.sum()), int(cut.stays.sum())
                use.first_ns, use.last_ns = int(cut.start[0]), int(cut.end[-1])
            most_ns = use.held_ns if owner in step.stays and owner != step.copy_owner else FOREVER
            use.busy_ns, use.low_ns, use.high_ns, use.unknown_ns = (min(ns, most_ns) for ns in times_ns)
            if use.busy_ns or use.high_ns or use.held_ns or use.stays:
                totals.uses[owner] += use
        totals.period = Interval(totals.period.start_ns if totals.period else start_ns, end_ns)
        totals.switching_ns += float(fraction @ shares.switching)
        totals.traced_ns += (end_ns - start_ns) * step.traced
        totals.sampled_ns += float(inside @ ~np.isnan(slots.percent))
        totals.device_busy_ns += float(np.nansum(fraction * slots.busy))

    def _widened(self, t_ns: int, step: Step) -> Interval:
        sampled = step.shares.slots.sampled_around(t_ns) if t_ns in self.idle_outside else None
        return sampled or Interval(t_ns, t_ns)
