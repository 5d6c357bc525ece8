"""The job's window on one GPU, and what part everyone played in it."""

import posixpath
from functools import cached_property

from gpuwitness.analysis.identity.resolver import Resolver
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.occupancy import Span
from gpuwitness.analysis.measure.process_list import LISTED_LATE_NS
from gpuwitness.analysis.measure.process_table import HIDDEN, KERNEL, NOT_PROCESSES, RESIDENT, UNSEEN, Owner
from gpuwitness.analysis.measure.totals import Use
from gpuwitness.evidence.job import JobScope, Rules
from gpuwitness.intervals import Interval
from gpuwitness.report import Role
from gpuwitness.units import FOREVER

DISPLAY_NAMES = frozenset(
    {"X", "Xorg", "Xwayland", "gnome-shell", "mutter", "kwin_x11", "kwin_wayland", "plasmashell", "xfwm4"}
    | {"cinnamon", "marco", "compiz", "picom", "sway", "weston", "Hyprland", "cosmic-comp", "gamescope"}
)
_MPS_SERVER = "nvidia-cuda-mps"


Window = Interval


def job_period(analysis: Analysis) -> Window:
    """From the job's start to its end. Without a job, the period that the totals cover."""
    coverage_log, totals = analysis.coverage_log, analysis.totals
    if analysis.job:
        so_far_ns = (
            coverage_log.end_ns if analysis.finished else max(coverage_log.watermark_ns, analysis.job.t_ns)
        )
        return Window(analysis.job.t_ns, analysis.job_end.t_ns if analysis.job_end else so_far_ns)
    return Window(max(coverage_log.start_ns or 0, totals.from_ns), min(coverage_log.end_ns, totals.to_ns))


class Cast:
    def __init__(self, resolver: Resolver, rules: Rules, census_is_timely: bool) -> None:
        self._resolver, self._rules, self._census_is_timely = resolver, rules, census_is_timely
        self._ledger = resolver.device.traced
        self.job_period = job_period(resolver.analysis)

    @cached_property
    def window(self) -> Window | None:
        """From when the trace or the census first has the job here until neither has."""
        times: list[int] = []
        for owner in (
            self._resolver.job_owners | self._resolver.guests.suspects.keys() & self._resolver.lifetimes
        ):
            if span := self._ledger.whole(owner):
                times += span.start_ns, span.end_ns
            if lifetime := self._resolver.lifetime(owner):
                # After a late poll, `fringe` doubts the rest. It needs a trace for that.
                gone_ns = lifetime.proven_until_ns if self._resolver.coverage("trace") else lifetime.gone_ns
                times += lifetime.first_ns, gone_ns or self.job_period.end_ns
            elif not (owner in self._resolver.matches.groups or self._resolver.escaped_census(owner)):
                times.append(self.job_period.end_ns)  # only the census says when a context is gone
        if not times or min(times) > self.job_period.end_ns or max(times) < self.job_period.start_ns:
            return None
        return Window(max(min(times), self.job_period.start_ns), min(max(times), self.job_period.end_ns))

    @cached_property
    def job_was_there_first(self) -> bool:
        """One of its contexts is older than our watching, so it may hold the engine without any record."""
        lifetimes = (self._resolver.lifetimes.get(owner) for owner in self._resolver.job_owners)
        return any(lifetime and lifetime.first_ns <= self.job_period.start_ns for lifetime in lifetimes)

    @cached_property
    def job_uses_mps(self) -> bool:
        """A job that was never listed while there were clients may have been one, too briefly to be seen."""
        clients = {owner for owner, lifetime in self._resolver.lifetimes.items() if "mps" in lifetime.kinds}
        listed = self._resolver.job_owners & self._resolver.lifetimes.keys()
        return bool(clients & listed) or bool(clients and self._resolver.job_owners and not listed)

    @cached_property
    def job_may_be_hidden(self) -> bool:
        resolver = self._resolver
        if resolver.analysis.job and not resolver.job_owners:
            return self._ledger.within(HIDDEN, *self.job_period) is not None and not self._hidden_excuse
        named = (owner for owner in resolver.job_owners if owner.process)
        return any(map(resolver.is_hidden, named)) or self.may_have_nameless_part

    @cached_property
    def may_have_nameless_part(self) -> bool:
        """In a namespace we may not look at another user's process, so it may be the job's."""
        resolver, job = self._resolver, self._resolver.analysis.job
        if not job or resolver.process_table.in_host_pid_namespace or HIDDEN not in self._ledger.spans:
            return False
        has_older_parts = len(job.roots) > 1 or any(
            scope != JobScope() for scope in resolver.analysis.job_scopes
        )
        nameless = (lifetime for owner, lifetime in resolver.lifetimes.items() if not owner.process)
        return any(has_older_parts or not lifetime.preexisting for lifetime in nameless)

    def in_window(self, owner: Owner) -> Span | None:
        return self.window and self._ledger.within(owner, *self.window)

    def use_in_window(self, owner: Owner) -> Use:
        """Of the stays that start in the window, or by its counters where there are no stays."""
        over_time, span = self._resolver.device.use_over_time, self.in_window(owner)
        use = over_time.within(owner, self.window) if over_time and self.window else Use()
        if span:
            use.busy_ns, use.low_ns, use.high_ns = (
                min(ns, span.held_ns) for ns in (use.busy_ns, use.low_ns, use.high_ns)
            )
        return use

    def worked_in_window(self, owner: Owner) -> bool:
        """By the trace, or by a counter of its own."""
        window, resolver = self.window, self._resolver
        counted = window and owner in resolver.clients and resolver.device.sampled.within(owner, *window)
        return bool(counted or self.in_window(owner))

    @cached_property
    def roles(self) -> dict[Owner, Role]:
        return {owner: self.role(owner) for owner in self._resolver.owners}

    def role(self, owner: Owner) -> Role:
        resolver = self._resolver
        if owner in NOT_PROCESSES:
            return "system" if owner == KERNEL else self._hidden_role() if owner == HIDDEN else "unknown"
        if belongs := resolver.belongs(owner):
            return "job"
        if self.allowed_by(owner):
            return "allowed"
        if self._is_display(owner):
            return "display"
        if self.job_uses_mps and self._may_share_mps(owner):
            return "unknown"
        if self._ran(owner):
            return "unknown" if belongs is None else "other"
        return "unknown" if self.is_unaccounted(owner) else "bystander"

    def allowed_by(self, owner: Owner) -> str | None:
        process = self._resolver.process(owner)
        client = self._resolver.clients.get(owner)
        pids = {str(pid) for pid in (owner.driver_pid, process and process.pid, client and client.pid) if pid}
        return next((word for word in self._rules.allow if word in pids | self._names(owner)), None)

    def is_unaccounted(self, owner: Owner) -> bool:
        """Whether a holder without time of its own may have had some under another name, or unseen."""
        resolver, lifetime = self._resolver, self._resolver.lifetimes.get(owner)
        if not (resolver.coverage("trace") or owner in resolver.clients) or (
            lifetime and "mps" in lifetime.kinds
        ):
            return True
        if owner != UNSEEN and UNSEEN in self._ledger.spans:
            return True
        return any(traced not in (owner, RESIDENT) for traced in resolver.candidate_pids(owner))

    def hidden_holders(self) -> list[Owner]:
        resolver, (start_ns, end_ns) = self._resolver, self.window or self.job_period
        return [
            owner
            for owner, lifetime in resolver.lifetimes.items()
            if lifetime.absent_ns <= end_ns + LISTED_LATE_NS
            and lifetime.overlaps(start_ns, FOREVER)
            and resolver.is_hidden(owner)
        ]

    def _ran(self, owner: Owner) -> bool:
        """The first resident's stay need not have had any work in it."""
        span, device = self._ledger.whole(owner), self._resolver.device
        was_resident = owner in (device.stay_owners.resident, device.stay_owners.named_resident)
        return bool(span and span.stays > was_resident) or owner in device.sampled.spans

    def _names(self, owner: Owner) -> set[str]:
        """The kernel keeps only 15 characters of a name, so the command's counts too."""
        process = self._resolver.process(owner)
        names = (process.name, *map(posixpath.basename, process.command[:1])) if process else ()
        client = self._resolver.clients.get(owner)
        return {name for name in (*names, client and client.name) if name}

    def _is_display(self, owner: Owner) -> bool:
        listed = {*DISPLAY_NAMES, *self._resolver.analysis.clients.display_names, *self._rules.display}
        lifetime = self._resolver.lifetime(owner)
        if not self._names(owner).isdisjoint(listed):
            return not self._resolver.lists_kinds or bool(lifetime and "graphics" in lifetime.kinds)
        if not lifetime or lifetime.kinds != {"graphics"}:
            return False
        return self.window is None or lifetime.first_ns < self.window.start_ns

    def _may_share_mps(self, owner: Owner) -> bool:
        lifetime, name = self._resolver.lifetime(owner), self._resolver.name(owner)
        return not lifetime or "mps" in lifetime.kinds or not name or name.startswith(_MPS_SERVER)

    def _hidden_role(self) -> Role:
        if self.job_may_be_hidden or self.job_uses_mps:
            return "unknown"
        return self._hidden_excuse or "other"

    @cached_property
    def _hidden_excuse(self) -> Role | None:
        if self._resolver.process_table.in_host_pid_namespace and self._census_is_timely:
            roles = {self.role(owner) for owner in self.hidden_holders()}
            if roles and roles <= {"display", "allowed"}:
                return "display" if "display" in roles else "allowed"
        return None
