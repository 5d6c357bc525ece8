"""The positive evidence that someone else computed in the window."""

from collections.abc import Iterator
from functools import cached_property

from gpuwitness.analysis.identity.by_count import WITHIN_NS
from gpuwitness.analysis.identity.resolver import Resolver
from gpuwitness.analysis.measure.occupancy import Span
from gpuwitness.analysis.measure.process_list import ContextLifetime
from gpuwitness.analysis.measure.process_table import HIDDEN, NOT_PROCESSES, Owner, excuses
from gpuwitness.analysis.measure.series import busiest_second_percent
from gpuwitness.analysis.measure.trace_health import SAMPLE_REACH_NS
from gpuwitness.analysis.verdict.doubts import Doubts
from gpuwitness.analysis.verdict.phrases import did, who
from gpuwitness.analysis.verdict.reasons import reason
from gpuwitness.analysis.verdict.roles import Window
from gpuwitness.evidence.job import Rules
from gpuwitness.report import Reason
from gpuwitness.units import SECOND, US, plural, round_up

_STAY_COST_NS = 100 * US
"""About what a stay takes beyond its work."""
_CREATED_WITHIN_NS = SECOND
"""By this long after its first listing, a process has been on the engine."""


class Contention:
    def __init__(self, resolver: Resolver, rules: Rules, doubts: Doubts) -> None:
        self.resolver, self.rules, self.doubts, self.cast = resolver, rules, doubts, doubts.cast

    def reasons(self) -> Iterator[Reason]:
        for owner in () if self.is_tolerated else self.intruders:
            if owner == HIDDEN:
                suspects = ", ".join(who(self.resolver, holder) for holder in self.cast.hidden_holders())
                suspects = f" Other users' processes with a context: {suspects}." if suspects else ""
                yield reason(
                    "hidden_process", did=did(self.cast, owner), suspects=suspects, excuse=self._offer(owner)
                )
            else:
                yield reason(
                    "other_process",
                    who=who(self.resolver, owner),
                    did=did(self.cast, owner),
                    excuse=self._offer(owner),
                )
        if surplus := self.surplus:
            code = "namesake" if self.resolver.clients else "more_pids_than_job"
            yield reason(code, pids=plural(surplus[0], "pid"), processes=plural(surplus[1], "process"))
        budget = self.rules.display_budget_percent
        if self.display_percent is not None and self.display_percent > budget:
            yield reason(
                "display_over_budget", percent=self.display_percent, period="one second", budget=budget
            )
        elif self.display_window_percent > budget:
            yield reason(
                "display_over_budget",
                percent=self.display_window_percent,
                period="the job's window",
                budget=budget,
            )

    @cached_property
    def intruders(self) -> dict[Owner, Span | None]:
        """Others who computed in the window, with their stays if the trace has them."""
        window, resolver, intruders = self.cast.window, self.resolver, dict[Owner, Span | None]()
        for owner, role in self.cast.roles.items():
            if role == "other" and (span := self.cast.in_window(owner)):
                intruders[owner] = span
        trace_tells_all = self.doubts.trace_is_whole and not self.cast.job_was_there_first
        if not window or trace_tells_all or self.cast.job_uses_mps:
            return intruders
        for owner, lifetime in resolver.lifetimes.items():
            if (
                self.cast.roles[owner] not in ("job", "allowed", "display")
                and resolver.belongs(owner) is False
                and not any(traced in intruders for traced in resolver.candidate_pids(owner))
                and (self._created_context(lifetime, window) or self._was_sampled(owner, window))
            ):
                intruders[owner] = None
        return intruders

    def _created_context(self, lifetime: ContextLifetime, window: Window) -> bool:
        if self.doubts.trace_lost_nothing and lifetime.last_ns - lifetime.first_ns < WITHIN_NS:
            return False  # it may have been killed before it reached the engine
        created_ns = min(lifetime.last_ns, lifetime.first_ns + _CREATED_WITHIN_NS)
        return (
            lifetime.kinds == {"compute"}
            and window.start_ns < lifetime.first_ns
            and created_ns < window.end_ns
        )

    def _was_sampled(self, owner: Owner, window: Window) -> bool:
        """The first samples may be of earlier work. Beside a trace, other checks doubt that stretch."""
        start_ns = window.start_ns + SAMPLE_REACH_NS * self.doubts.trace_lost_nothing
        return start_ns <= window.end_ns and bool(
            self.resolver.device.sampled.within(owner, start_ns, window.end_ns)
        )

    @cached_property
    def _intrusion_ns(self) -> float | None:
        """The time that they took from the job: their stays, less what they are proven to have idled."""
        total = 0.0
        for owner, span in self.intruders.items():
            if span is None:
                return None
            total += min(span.held_ns, self.cast.use_in_window(owner).high_ns + span.stays * _STAY_COST_NS)
        return total

    @cached_property
    def is_tolerated(self) -> bool:
        return self._intrusion_ns is not None and self.rules.tolerate_ns >= max(self._intrusion_ns, 1)

    @cached_property
    def unidentified(self) -> dict[Owner, Span]:
        unknown = (
            owner
            for owner, role in self.cast.roles.items()
            if role == "unknown" and owner not in NOT_PROCESSES
        )
        return {owner: span for owner in unknown if (span := self.cast.in_window(owner))}

    @cached_property
    def surplus(self) -> tuple[int, int] | None:
        """In a namespace, more unidentified pids than job processes to own them prove a stranger."""
        resolver = self.resolver
        pids_tell = resolver.process_table.in_host_pid_namespace and not resolver.clients
        if pids_tell or self.cast.job_uses_mps or not self.unidentified:
            return None
        owners: set[Owner] = set()
        for owner in self.unidentified:
            group = resolver.matches.groups.get(owner)
            owners |= resolver.unaccounted_job_processes(owner) | (
                group.listed & resolver.job_owners if group else set()
            )
        excused = {owner for owner in resolver.lifetimes if self.cast.roles[owner] in ("allowed", "display")}
        owners |= {
            owner for owner in excused if any(resolver.may_match(pid, owner) for pid in self.unidentified)
        }
        pids = sum(not resolver.escaped_census(owner) for owner in self.unidentified)
        return (pids, len(owners)) if pids > len(owners) and not self.rules.tolerate_ns else None

    @cached_property
    def display_percent(self) -> float | None:
        """The display's busiest second in the window, if it drew at all."""
        window, peaks = self.cast.window, self.resolver.device.peaks
        owners = {
            p for p, role in self.cast.roles.items() if role == "display" and self.cast.worked_in_window(p)
        }
        if not (window and peaks and (owners or self._display_on_other_engines)):
            return None
        return peaks.percent(owners, *window, self.rules.strict) + busiest_second_percent(
            self._display_on_other_engines
        )

    @cached_property
    def _display_on_other_engines(self) -> list[tuple[int, float]]:
        window, work = self.cast.window, self.resolver.device.other_engines.work
        displays = (series for (_, owner), series in work.items() if self.cast.role(owner) == "display")
        return sorted(entry for series in displays for entry in series.times_in(window)) if window else []

    @cached_property
    def display_window_percent(self) -> float:
        """The display's share of the whole window, however short, with its work on the other engines."""
        cast, window = self.cast, self.cast.window
        if window is None:
            return 0
        uses = (
            cast.use_in_window(p)
            for p, role in cast.roles.items()
            if role == "display" and cast.worked_in_window(p)
        )
        busy_ns = sum(use.busy_ns if use.is_known and not self.rules.strict else use.high_ns for use in uses)
        busy_ns += sum(ns for _, ns in self._display_on_other_engines)
        return min(100, 100 * busy_ns / max(window.length_ns, 1))

    def _offer(self, owner: Owner) -> str:
        """The options that would excuse it."""
        options = []
        holders = self.cast.hidden_holders() if owner == HIDDEN else [owner]
        if client := self.resolver.clients.get(owner):
            options += excuses(client)
        elif holders and (owner != HIDDEN or self.resolver.process_table.in_host_pid_namespace):
            pids = (
                p.process[0] if p.process else p.driver_pid
                for p in holders
                if self.cast.roles[p] != "display"
            )
            options.append(" ".join(f"--allow {pid}" for pid in pids))
        if self._intrusion_ns is not None:
            options.append(f"--tolerate {round_up(self._intrusion_ns)}")
        return f", or excuse it with {' or '.join(options)}" if any(options) else ""
