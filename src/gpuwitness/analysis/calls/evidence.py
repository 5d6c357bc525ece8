"""The periods in which no call can be vouched for, or another engine may have been at work."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from gpuwitness.analysis.identity.resolver import Resolver
from gpuwitness.analysis.measure.packet_device import PacketDevice
from gpuwitness.analysis.measure.process_table import Owner
from gpuwitness.analysis.timing import ALLOCATION_LOOP_NS, MEMORY_LAG_NS, ONE_READING_NS
from gpuwitness.analysis.verdict.coverage import CoverageFacts
from gpuwitness.evidence.coverage import Kind
from gpuwitness.evidence.job import Rules
from gpuwitness.intervals import Interval, holes
from gpuwitness.report import Reason
from gpuwitness.report.labels import title
from gpuwitness.units import FOREVER

MOST_LINK_SHARE = 0.1
"""Copies that take less of the link's time touch too few calls to move a median."""
_KINDS: tuple[Kind, ...] = "trace", "census"


class Doubt(NamedTuple):
    """A period in which no call is clean, and why."""

    period: Interval
    cause: str


class CallEvidence:
    """For the period of some calls of the process `pid`, on one GPU."""

    def __init__(self, ids: Resolver, pid: int, period: Interval) -> None:
        self._ids, self._pid, self._period = ids, pid, period
        self._coverage, self._log = CoverageFacts(ids, Rules()), ids.analysis.coverage_log
        self._engines, self._memory = ids.device.other_engines, ids.device.process_list.memory

    def refusal(self) -> Reason | None:
        """Why no call at all can be vouched for."""
        ids, gpu = self._ids, self._ids.device.gpu
        if gpu.mig or gpu.vgpu or ids.has_mps:
            code = "mig" if gpu.mig else "vgpu" if gpu.vgpu else "mps"
            message = "Others can run beside a call here without a context switch."
            return Reason(code, message, "Use a whole GPU, without MPS.")
        for kind in _KINDS:
            if not self._log.intervals(ids.uuid, kind) or isinstance(ids.device, PacketDevice):
                lack = self._log.refusal(ids.uuid, kind)
                cause, remedy = (lack.cause, lack.remedy) if lack else ("this platform has none", "")
                what = "trace of context switches" if kind == "trace" else "list of processes"
                return Reason(f"{kind}_unavailable", f"There is no {what}: {cause}.", remedy)
        if (backend := self._coverage.untried_backend) and not self._coverage.has_passed_selftest:
            message = f"The {backend} backend has never run on real hardware."
            return Reason("selftest_needed", message, "Run gpuwitness selftest.")
        return None

    @cached_property
    def complete_until_ns(self) -> int:
        """The evidence about later calls is still to come."""
        latest = (self._log.intervals(self._ids.uuid, kind)[-1] for kind in _KINDS)
        heard_ns = min(FOREVER if each.broke_off else each.end_ns for each in latest)
        if not self.has_suspects or heard_ns == FOREVER:
            return heard_ns
        counted_ns = max(self._engines.counters.covered.end_ns, heard_ns - 2 * ONE_READING_NS)
        return min(heard_ns - max(MEMORY_LAG_NS, ONE_READING_NS), counted_ns)

    @cached_property
    def has_suspects(self) -> bool:
        """Whether anyone else may have had work for the GPU."""
        if self._suspects or any(map(self._period.touches, self._ids.census_pauses)):
            return True
        return not self._ids.lists_everyone and self._memory.may_have_unlisted_holder(self._period)

    def gaps(self) -> Iterator[Doubt]:
        for kind in _KINDS:
            covered = ((each.start_ns, each.end_ns) for each in self._log.intervals(self._ids.uuid, kind))
            yield from (Doubt(hole, "the evidence broke off") for hole in holes(covered, self._period))
        for gap in self._coverage.gaps:
            cause = f"the evidence has a gap ({gap.code})"
            yield Doubt(Interval(gap.start_ns, gap.end_ns), cause)

    def other_engines(self) -> Iterator[Doubt]:
        if not self.has_suspects:
            return
        counters, period = self._engines.counters, self._period
        heavy = (when for when, ns in counters.link.touching(period) if ns > MOST_LINK_SHARE * when.length_ns)
        yield from (Doubt(when, "there was heavy copying, and it may have been another's") for when in heavy)
        unread = [*holes([counters.covered], period), *(when for when, _ in counters.missed.touching(period))]
        yield from (Doubt(when, "no counter rules out another's copies") for when in unread)
        if "video" in (self._coverage.untraced_engines or ()):
            yield Doubt(period, "the video engines are not traced")
        for series in self._engines.work.values():
            cause = "a video engine was at work"  # its input is copied just before
            yield from (Doubt(_widened(when), cause) for when, _ in series.touching(period))
        around = _widened(period)
        for owner in self._suspects:
            cause = f"{title(self._ids.identify(owner))} allocated or freed memory"
            yield from (Doubt(_widened(t), cause) for t, _ in self._memory.changes[owner].touching(around))
        for polls in self._memory.unexplained_changes(around):
            yield Doubt(_widened(polls), "memory was allocated or freed that the lists do not account for")

    @cached_property
    def _suspects(self) -> list[Owner]:
        """The other holders of a context that are not proven idle."""
        lifetimes = self._ids.lifetimes.items()
        holders = (owner for owner, lifetime in lifetimes if lifetime.overlaps(*self._period))
        others = (owner for owner in holders if self._ids.identify(owner).pid != self._pid)
        return [owner for owner in others if not self._engines.is_idle(owner, self._period)]


def _widened(period: Interval) -> Interval:
    """Such work goes on between its signs: a loop of allocations shows only in some polls."""
    return Interval(period.start_ns - ALLOCATION_LOOP_NS // 2, period.end_ns + ALLOCATION_LOOP_NS // 2)
