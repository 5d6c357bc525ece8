"""What one GPU's evidence says of each region. There may be millions, so every answer is an array."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from gpuwitness.analysis.measure.process_table import HIDDEN, NOT_PROCESSES, RESIDENT, Owner
from gpuwitness.analysis.measure.stay_log import OwnStays
from gpuwitness.analysis.timing import ONE_READING_NS, STAY_COST_NS
from gpuwitness.analysis.verdict.copies import COPY_BUDGET_PERCENT
from gpuwitness.analysis.verdict.facts import GpuFacts
from gpuwitness.intervals import Flags, Interval, Ints

Cases = Iterator[tuple[str, Flags]]
"""A rule's code, and the regions of which it is true."""

_MOST_PARTS = 256
"""Copies are looked for in each part of the window, and each look reads all of the counters."""


class RegionFacts:
    """The job's window is judged as a whole first. These facts say where its findings lie, and add what
    matters only in a part of it.
    """

    def __init__(self, gpu: GpuFacts, window: Interval, start: Ints, end: Ints) -> None:
        self._gpu, self._window, self._start, self._end = gpu, window, start, end
        log = gpu.ids.analysis.stay_logs[gpu.ids.uuid]
        self._stays, self._logged_from_ns = log.by_owner(), log.since_ns
        self._all = np.ones(len(start), bool)
        self.in_window: Flags = (end >= window.start_ns) & (start <= window.end_ns)

    def contention(self) -> Cases:
        """A stay always begins with work."""
        for owner in filter(self._gpu.is_contention, self._stays):
            yield "hidden_process" if owner == HIDDEN else "other_process", self._came_on(owner)
        if counts := self._gpu.neighbours.unexplained_pids:
            pids = np.sum([self._came_on(owner) for owner in self._gpu.neighbours.unidentified], axis=0)
            yield "namesake" if self._gpu.ids.matches_by_name else "more_pids_than_job", pids > counts[1]

    def doubts(self) -> Cases:
        gpu, length = self._gpu, self._end - self._start
        yield "evidence_missing", self._start < self._logged_from_ns
        for owner in filter(self._may_be_intruder, self._stays):  # its earlier work may have gone on
            near = self._stays[owner].held.overlap(self._start - STAY_COST_NS, self._end + STAY_COST_NS)
            yield "resident_unproven", near[1] > 0
        if displays := [self._held_ns(owner) for owner in self._stays if gpu.roles[owner] == "display"]:
            yield "display_over_budget", 100 * sum(displays) > gpu.options.display_budget_percent * length
        if gpu.options.strict and any(map(gpu.is_contention, gpu.ids.owners)):
            yield "bystander", self._all
        yield "copies_possible", self._may_have_copies()

    def reach_of(self, code: str) -> Flags:
        """The regions that a finding about the whole window is not proven to lie outside of."""
        if code in ("other_process", "hidden_process") and all(self._gpu.neighbours.intruders.values()):
            return ~self._all  # the trace places them all
        if code == "resident_unproven":
            starts = (
                each.starts_ns[each.starts_ns >= self._window.start_ns] for each in self._stays.values()
            )
            switch_ns = min((int(times[0]) for times in starts if len(times)), default=self._window.end_ns)
            return self._start <= switch_ns
        return self._all

    @cached_property
    def others_held_ns(self) -> dict[Owner, Ints]:
        """Of those who are proven not to be the job, and have no excuse by name."""
        return {owner: self._held_ns(owner) for owner in self._stays if self._gpu.roles[owner] == "other"}

    @property
    def are_others_known(self) -> Flags:
        """Whether the trace covers the region, and says of all who held the engine in it whose they are."""
        gpu = self._gpu
        known: Flags = (self._start >= self._logged_from_ns) & gpu.coverage.trace_is_whole
        known &= not (gpu.ids.job_uses_mps or gpu.is_mig or gpu.is_vgpu)
        for owner in self._stays:
            is_job = owner == RESIDENT and (gpu.ids.job_was_alone or self._resident in gpu.ids.job_owners)
            if gpu.roles[owner] in ("unknown", "system") and not is_job:
                known &= self._held_ns(owner) == 0
        return known

    @property
    def _resident(self) -> Owner:
        return self._gpu.device.stay_owners.resident

    def _may_be_intruder(self, owner: Owner) -> bool:
        gpu = self._gpu
        if owner != RESIDENT:
            return gpu.is_contention(owner)
        is_excused = gpu.ids.job_was_alone or (
            self._resident not in NOT_PROCESSES and gpu.is_excused(self._resident)
        )
        return not is_excused and any(map(gpu.is_contention, gpu.neighbours.intruders))

    def _held_ns(self, owner: Owner) -> Ints:
        return self._stays[owner].held.overlap(self._start, self._end)[0]

    def _came_on(self, owner: Owner) -> Flags:
        stays: OwnStays | None = self._stays.get(owner)
        if stays is None:
            return ~self._all
        start, end = self._start.clip(min=self._window.start_ns), self._end.clip(max=self._window.end_ns)
        came: Flags = stays.starts_ns.searchsorted(end, "right") > stays.starts_ns.searchsorted(start)
        return came

    def _may_have_copies(self) -> Flags:
        """All the traffic of the parts that a region touches may have been in it."""
        if not (copies := self._gpu.copies):
            return ~self._all
        start_ns, end_ns = self._window
        part_ns = max(ONE_READING_NS, self._window.length_ns // _MOST_PARTS)
        starts = range(start_ns, end_ns + 1, part_ns)
        link_ns = [copies.most_foreign_ns(Interval(t_ns, min(t_ns + part_ns, end_ns))) for t_ns in starts]
        first, last = (((t - start_ns) // part_ns).clip(0, len(starts) - 1) for t in (self._start, self._end))
        sums = np.cumsum([0, *link_ns])
        too_much: Flags = 100 * (sums[last + 1] - sums[first]) > COPY_BUDGET_PERCENT * (
            self._end - self._start
        )
        return too_much
