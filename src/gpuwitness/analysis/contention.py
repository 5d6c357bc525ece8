"""The positive evidence that someone else computed in the window."""

from collections.abc import Iterator
from functools import cached_property

from gpuwitness.analysis.census import Tenure
from gpuwitness.analysis.clients import excuses
from gpuwitness.analysis.doubts import Doubts
from gpuwitness.analysis.ledger import Span
from gpuwitness.analysis.liveness import SAMPLE_REACH_NS
from gpuwitness.analysis.matching import WITHIN_NS
from gpuwitness.analysis.phrases import did, who
from gpuwitness.analysis.reasons import reason
from gpuwitness.analysis.roles import Window
from gpuwitness.analysis.roster import HIDDEN, NOT_PROCESSES, Party
from gpuwitness.analysis.scene import Scene
from gpuwitness.analysis.series import busiest_second_percent
from gpuwitness.evidence.job import Rules
from gpuwitness.report import Reason
from gpuwitness.units import SECOND, US, plural, round_up

_STAY_COST_NS = 100 * US
"""About what a stay takes beyond its work."""
_CREATED_WITHIN_NS = SECOND
"""By this long after its first listing, a process has been on the engine."""


class Contention:
    def __init__(self, scene: Scene, rules: Rules, doubts: Doubts) -> None:
        self.scene, self.rules, self.doubts, self.cast = scene, rules, doubts, doubts.cast

    def reasons(self) -> Iterator[Reason]:
        for party in () if self.is_tolerated else self.intruders:
            if party == HIDDEN:
                suspects = ", ".join(who(self.scene, holder) for holder in self.cast.hidden_holders())
                suspects = f" Other users' processes with a context: {suspects}." if suspects else ""
                yield reason(
                    "hidden_process", did=did(self.cast, party), suspects=suspects, excuse=self._offer(party)
                )
            else:
                yield reason(
                    "other_process",
                    who=who(self.scene, party),
                    did=did(self.cast, party),
                    excuse=self._offer(party),
                )
        if surplus := self.surplus:
            code = "namesake" if self.scene.clients else "more_pids_than_job"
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
    def intruders(self) -> dict[Party, Span | None]:
        """Others who computed in the window, with their stays if the trace has them."""
        window, scene, intruders = self.cast.window, self.scene, dict[Party, Span | None]()
        for party, role in self.cast.roles.items():
            if role == "other" and (span := self.cast.in_window(party)):
                intruders[party] = span
        trace_tells_all = self.doubts.trace_is_whole and not self.cast.job_was_there_first
        if not window or trace_tells_all or self.cast.job_uses_mps:
            return intruders
        for party, tenure in scene.tenures.items():
            if (
                self.cast.roles[party] not in ("job", "allowed", "display")
                and scene.belongs(party) is False
                and not any(traced in intruders for traced in scene.stand_ins(party))
                and (self._created_context(tenure, window) or self._was_sampled(party, window))
            ):
                intruders[party] = None
        return intruders

    def _created_context(self, tenure: Tenure, window: Window) -> bool:
        if self.doubts.trace_lost_nothing and tenure.last_ns - tenure.first_ns < WITHIN_NS:
            return False  # it may have been killed before it reached the engine
        created_ns = min(tenure.last_ns, tenure.first_ns + _CREATED_WITHIN_NS)
        return (
            tenure.kinds == {"compute"} and window.start_ns < tenure.first_ns and created_ns < window.end_ns
        )

    def _was_sampled(self, party: Party, window: Window) -> bool:
        """The first samples may be of earlier work. Beside a trace, other checks doubt that stretch."""
        start_ns = window.start_ns + SAMPLE_REACH_NS * self.doubts.trace_lost_nothing
        return start_ns <= window.end_ns and bool(
            self.scene.device.sampled.within(party, start_ns, window.end_ns)
        )

    @cached_property
    def _intrusion_ns(self) -> float | None:
        """The time that they took from the job: their stays, less what they are proven to have idled."""
        total = 0.0
        for party, span in self.intruders.items():
            if span is None:
                return None
            total += min(span.held_ns, self.cast.use_in_window(party).high_ns + span.stays * _STAY_COST_NS)
        return total

    @cached_property
    def is_tolerated(self) -> bool:
        return self._intrusion_ns is not None and self.rules.tolerate_ns >= max(self._intrusion_ns, 1)

    @cached_property
    def unidentified(self) -> dict[Party, Span]:
        unknown = (
            party
            for party, role in self.cast.roles.items()
            if role == "unknown" and party not in NOT_PROCESSES
        )
        return {party: span for party in unknown if (span := self.cast.in_window(party))}

    @cached_property
    def surplus(self) -> tuple[int, int] | None:
        """In a namespace, more unidentified pids than job processes to own them prove a stranger."""
        scene = self.scene
        pids_tell = scene.roster.shares_driver_pids and not scene.clients
        if pids_tell or self.cast.job_uses_mps or not self.unidentified:
            return None
        owners: set[Party] = set()
        for party in self.unidentified:
            group = scene.matches.groups.get(party)
            owners |= scene.unaccounted_job_processes(party) | (
                group.listed & scene.job_parties if group else set()
            )
        excused = {party for party in scene.tenures if self.cast.roles[party] in ("allowed", "display")}
        owners |= {party for party in excused if any(scene.could_be(pid, party) for pid in self.unidentified)}
        pids = sum(not scene.escaped_census(party) for party in self.unidentified)
        return (pids, len(owners)) if pids > len(owners) and not self.rules.tolerate_ns else None

    @cached_property
    def display_percent(self) -> float | None:
        """The display's busiest second in the window, if it drew at all."""
        window, peaks = self.cast.window, self.scene.device.peaks
        parties = {
            p for p, role in self.cast.roles.items() if role == "display" and self.cast.worked_in_window(p)
        }
        if not (window and peaks and (parties or self._display_on_other_engines)):
            return None
        return peaks.percent(parties, *window, self.rules.strict) + busiest_second_percent(
            self._display_on_other_engines
        )

    @cached_property
    def _display_on_other_engines(self) -> list[tuple[int, float]]:
        window, work = self.cast.window, self.scene.device.other_engines.work
        displays = (series for (_, party), series in work.items() if self.cast.role(party) == "display")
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

    def _offer(self, party: Party) -> str:
        """The options that would excuse it."""
        options = []
        holders = self.cast.hidden_holders() if party == HIDDEN else [party]
        if client := self.scene.clients.get(party):
            options += excuses(client)
        elif holders and (party != HIDDEN or self.scene.roster.shares_driver_pids):
            pids = (
                p.process[0] if p.process else p.driver_pid
                for p in holders
                if self.cast.roles[p] != "display"
            )
            options.append(" ".join(f"--allow {pid}" for pid in pids))
        if self._intrusion_ns is not None:
            options.append(f"--tolerate {round_up(self._intrusion_ns)}")
        return f", or excuse it with {' or '.join(options)}" if any(options) else ""
