"""Who else worked on the graphics and compute engine in the job's window, and for how long."""

from functools import cached_property

from gpuwitness.analysis.identity.resolver import Resolver
from gpuwitness.analysis.measure.occupancy import Span
from gpuwitness.analysis.measure.process_table import NOT_PROCESSES, UNSEEN, Owner
from gpuwitness.analysis.measure.series import busiest_second_percent
from gpuwitness.analysis.measure.totals import Use
from gpuwitness.analysis.timing import FIRST_STAY_WITHIN_NS, NEAR_LISTING_NS, SAMPLE_REACH_NS, STAY_COST_NS
from gpuwitness.analysis.verdict.coverage import CoverageFacts
from gpuwitness.analysis.verdict.roles import Roles
from gpuwitness.evidence.job import Rules
from gpuwitness.intervals import Interval
from gpuwitness.report.figures import Figures

EXCUSED = ("job", "allowed", "display")


class Neighbours:
    """Everything here is empty or zero if the job has no window on this GPU."""

    def __init__(
        self, ids: Resolver, options: Rules, window: Interval | None, roles: Roles, coverage: CoverageFacts
    ) -> None:
        self._ids, self._options, self._window = ids, options, window
        self._roles, self._coverage = roles, coverage
        self._device = ids.device

    def stays(self, owner: Owner) -> Span | None:
        """Those that start in the window. A stay always begins with work."""
        return self._window and self._device.traced.within(owner, *self._window)

    def use(self, owner: Owner) -> Use:
        """Its work in those stays, or by its counters where there are no stays."""
        over_time, stays = self._device.use_over_time, self.stays(owner)
        use = over_time.within(owner, self._window) if over_time and self._window else Use()
        return use.at_most(stays.held_ns) if stays else use

    def figures(self, owner: Owner) -> Figures:
        """Of `use`. Work that the trace missed in the window may have been its too."""
        return self.use(owner).finished(None if owner == UNSEEN else self.use(UNSEEN))

    def worked(self, owner: Owner) -> bool:
        """By the trace, by a counter of its own, or without a trace by the samples."""
        is_counted = owner in self._ids.clients or self._coverage.evidence == "sampled"
        return bool(self.stays(owner) or (is_counted and self.is_sampled(owner)))

    def is_sampled(self, owner: Owner, delay_ns: int = 0, reach_ns: int = 0) -> bool:
        """Whether a load sample names it, in a window that opens and closes this much later."""
        if self._window is None or (start_ns := self._window.start_ns + delay_ns) > self._window.end_ns:
            return False
        return bool(self._device.sampled.within(owner, start_ns, self._window.end_ns + reach_ns))

    @cached_property
    def intruders(self) -> dict[Owner, Span | None]:
        """Those proven not to be the job's who computed, with their stays if the trace has them."""
        ids, found = self._ids, dict[Owner, Span | None]()
        for owner in ids.owners if self._window else ():
            if self._roles[owner] == "other" and (stays := self.stays(owner)):
                found[owner] = stays
        trace_shows_all = self._coverage.trace_is_whole and not ids.job_had_context_before
        for owner in ids.lifetimes if self._window and not (trace_shows_all or ids.job_uses_mps) else ():
            is_other = self._roles[owner] not in EXCUSED and ids.belongs(owner) is False
            is_new = found.keys().isdisjoint(ids.candidate_pids(owner))
            if is_other and is_new and self._computed_untraced(owner):
                found[owner] = None
        return found

    def _computed_untraced(self, owner: Owner) -> bool:
        """A sample names it, or it created a CUDA context in the window, which always takes some work."""
        lifetime, lost_nothing = self._ids.lifetimes[owner], self._coverage.trace_lost_nothing
        # The first samples may be of earlier work. Beside a trace, other checks doubt that stretch.
        if self.is_sampled(owner, delay_ns=SAMPLE_REACH_NS * lost_nothing):
            return True
        if lost_nothing and lifetime.last_ns - lifetime.first_ns < NEAR_LISTING_NS:
            return False  # it may have been killed before it reached the engine
        start_ns, end_ns = self._window or (0, 0)
        created_ns = min(lifetime.last_ns, lifetime.first_ns + FIRST_STAY_WITHIN_NS)
        return lifetime.kinds == {"compute"} and start_ns < lifetime.first_ns and created_ns < end_ns

    @cached_property
    def intrusion_ns(self) -> float | None:
        """The most that they took from the job: their stays, less proven idling. None if any is untraced."""
        traced = {owner: stays for owner, stays in self.intruders.items() if stays}
        taken = (min(s.held_ns, self.use(p).high_ns + s.stays * STAY_COST_NS) for p, s in traced.items())
        return sum(taken) if len(traced) == len(self.intruders) else None

    @cached_property
    def are_tolerated(self) -> bool:
        """Whether --tolerate covers all the intruders together."""
        return self.intrusion_ns is not None and self._options.tolerate_ns >= max(self.intrusion_ns, 1)

    @cached_property
    def unidentified(self) -> list[Owner]:
        """The pids with a stay in the window that may or may not be the job's."""
        pids = (owner for owner in self._ids.owners if owner not in NOT_PROCESSES and self.stays(owner))
        return [owner for owner in pids if self._roles[owner] == "unknown"]

    @cached_property
    def unexplained_pids(self) -> tuple[int, int] | None:
        """How many those are, and how many processes of the job or excused ones could own them, if fewer."""
        if self._ids.job_uses_mps or self._options.tolerate_ns or not self.unidentified:
            return None
        excused = [owner for owner in self._ids.lifetimes if self._roles[owner] in ("allowed", "display")]
        return self._ids.more_pids_than_processes(self.unidentified, excused)

    @cached_property
    def display_peak_percent(self) -> float | None:
        """The busiest second of all displays together, on all engines. None if they did not work."""
        if not (self._window and self._device.peaks and (self._displays or self._display_video)):
            return None
        percent = self._device.peaks.percent(self._displays, *self._window, upper_bound=self._options.strict)
        return percent + busiest_second_percent(self._display_video)

    @property
    def display_window_percent(self) -> float:
        """Their share of the whole window, however short."""
        uses = map(self.use, self._displays)
        busy_ns = sum(u.busy_ns if u.is_known and not self._options.strict else u.high_ns for u in uses)
        busy_ns += sum(ns for _, ns in self._display_video)
        return min(100, 100 * busy_ns / max(self._window.length_ns, 1)) if self._window else 0

    @cached_property
    def _displays(self) -> set[Owner]:
        return {owner for owner in self._ids.owners if self._roles[owner] == "display" and self.worked(owner)}

    @cached_property
    def _display_video(self) -> list[tuple[int, float]]:
        """And their copies, where those are traced."""
        work = self._device.other_engines.work
        displays = (series for (_, owner), series in work.items() if self._roles[owner] == "display")
        window = self._window
        return sorted(entry for each in displays for entry in each.times_in(window)) if window else []
