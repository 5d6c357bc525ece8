"""The job's window on one GPU, and what part everyone played in it."""

import posixpath
from functools import cached_property

from gpuwitness.analysis.census import LISTED_LATE_NS
from gpuwitness.analysis.ledger import Span
from gpuwitness.analysis.roster import HIDDEN, KERNEL, NOT_PROCESSES, RESIDENT, UNSEEN, Party
from gpuwitness.analysis.scene import Scene
from gpuwitness.analysis.series import Period
from gpuwitness.analysis.session import Analysis
from gpuwitness.analysis.totals import Use
from gpuwitness.evidence.job import JobScope, Rules
from gpuwitness.report import Role
from gpuwitness.units import FOREVER

DISPLAY_NAMES = frozenset(
    {"X", "Xorg", "Xwayland", "gnome-shell", "mutter", "kwin_x11", "kwin_wayland", "plasmashell", "xfwm4"}
    | {"cinnamon", "marco", "compiz", "picom", "sway", "weston", "Hyprland", "cosmic-comp", "gamescope"}
)
_MPS_SERVER = "nvidia-cuda-mps"


Window = Period


def lifetime(analysis: Analysis) -> Window:
    """From the job's start to its end. Without a job, the period that the totals cover."""
    continuity, totals = analysis.continuity, analysis.totals
    if analysis.job:
        so_far_ns = (
            continuity.end_ns if analysis.finished else max(continuity.watermark_ns, analysis.job.t_ns)
        )
        return Window(analysis.job.t_ns, analysis.job_end.t_ns if analysis.job_end else so_far_ns)
    return Window(max(continuity.start_ns or 0, totals.from_ns), min(continuity.end_ns, totals.to_ns))


class Cast:
    def __init__(self, scene: Scene, rules: Rules, census_is_timely: bool) -> None:
        self._scene, self._rules, self._census_is_timely = scene, rules, census_is_timely
        self._ledger = scene.device.traced
        self.lifetime = lifetime(scene.analysis)

    @cached_property
    def window(self) -> Window | None:
        """From when the trace or the census first has the job here until neither has."""
        times: list[int] = []
        for party in self._scene.job_parties | self._scene.kinship.suspects.keys() & self._scene.tenures:
            if span := self._ledger.whole(party):
                times += span.start_ns, span.end_ns
            if tenure := self._scene.tenure(party):
                # After a late poll, `fringe` doubts the rest. It needs a trace for that.
                gone_ns = tenure.proven_until_ns if self._scene.coverage("trace") else tenure.gone_ns
                times += tenure.first_ns, gone_ns or self.lifetime.end_ns
            elif not (party in self._scene.matches.groups or self._scene.escaped_census(party)):
                times.append(self.lifetime.end_ns)  # only the census says when a context is gone
        if not times or min(times) > self.lifetime.end_ns or max(times) < self.lifetime.start_ns:
            return None
        return Window(max(min(times), self.lifetime.start_ns), min(max(times), self.lifetime.end_ns))

    @cached_property
    def job_was_there_first(self) -> bool:
        """One of its contexts is older than our watching, so it may hold the engine without any record."""
        tenures = (self._scene.tenures.get(party) for party in self._scene.job_parties)
        return any(tenure and tenure.first_ns <= self.lifetime.start_ns for tenure in tenures)

    @cached_property
    def job_uses_mps(self) -> bool:
        """A job that was never listed while there were clients may have been one, too briefly to be seen."""
        clients = {party for party, tenure in self._scene.tenures.items() if "mps" in tenure.kinds}
        listed = self._scene.job_parties & self._scene.tenures.keys()
        return bool(clients & listed) or bool(clients and self._scene.job_parties and not listed)

    @cached_property
    def job_may_be_hidden(self) -> bool:
        scene = self._scene
        if scene.analysis.job and not scene.job_parties:
            return self._ledger.within(HIDDEN, *self.lifetime) is not None and not self._hidden_excuse
        named = (party for party in scene.job_parties if party.process)
        return any(map(scene.is_hidden, named)) or self.may_have_nameless_part

    @cached_property
    def may_have_nameless_part(self) -> bool:
        """In a namespace we may not look at another user's process, so it may be the job's."""
        scene, job = self._scene, self._scene.analysis.job
        if not job or scene.roster.shares_driver_pids or HIDDEN not in self._ledger.spans:
            return False
        has_older_parts = len(job.roots) > 1 or any(
            scope != JobScope() for scope in scene.analysis.job_scopes
        )
        nameless = (tenure for party, tenure in scene.tenures.items() if not party.process)
        return any(has_older_parts or not tenure.from_the_start for tenure in nameless)

    def in_window(self, party: Party) -> Span | None:
        return self.window and self._ledger.within(party, *self.window)

    def use_in_window(self, party: Party) -> Use:
        """Of the stays that start in the window, or by its counters where there are no stays."""
        over_time, span = self._scene.device.use_over_time, self.in_window(party)
        use = over_time.within(party, self.window) if over_time and self.window else Use()
        if span:
            use.busy_ns, use.low_ns, use.high_ns = (
                min(ns, span.held_ns) for ns in (use.busy_ns, use.low_ns, use.high_ns)
            )
        return use

    def worked_in_window(self, party: Party) -> bool:
        """By the trace, or by a counter of its own."""
        window, scene = self.window, self._scene
        counted = window and party in scene.clients and scene.device.sampled.within(party, *window)
        return bool(counted or self.in_window(party))

    @cached_property
    def roles(self) -> dict[Party, Role]:
        return {party: self.role(party) for party in self._scene.parties}

    def role(self, party: Party) -> Role:
        scene = self._scene
        if party in NOT_PROCESSES:
            return "system" if party == KERNEL else self._hidden_role() if party == HIDDEN else "unknown"
        if belongs := scene.belongs(party):
            return "job"
        if self.allowed_by(party):
            return "allowed"
        if self._is_display(party):
            return "display"
        if self.job_uses_mps and self._may_share_mps(party):
            return "unknown"
        if self._ran(party):
            return "unknown" if belongs is None else "other"
        return "unknown" if self.is_unaccounted(party) else "bystander"

    def allowed_by(self, party: Party) -> str | None:
        process = self._scene.process(party)
        client = self._scene.clients.get(party)
        pids = {str(pid) for pid in (party.driver_pid, process and process.pid, client and client.pid) if pid}
        return next((word for word in self._rules.allow if word in pids | self._names(party)), None)

    def is_unaccounted(self, party: Party) -> bool:
        """Whether a holder without time of its own may have had some under another name, or unseen."""
        scene, tenure = self._scene, self._scene.tenures.get(party)
        if not (scene.coverage("trace") or party in scene.clients) or (tenure and "mps" in tenure.kinds):
            return True
        if party != UNSEEN and UNSEEN in self._ledger.spans:
            return True
        return any(traced not in (party, RESIDENT) for traced in scene.stand_ins(party))

    def hidden_holders(self) -> list[Party]:
        scene, (start_ns, end_ns) = self._scene, self.window or self.lifetime
        return [
            party
            for party, tenure in scene.tenures.items()
            if tenure.absent_ns <= end_ns + LISTED_LATE_NS
            and tenure.overlaps(start_ns, FOREVER)
            and scene.is_hidden(party)
        ]

    def _ran(self, party: Party) -> bool:
        """The first resident's stay need not have had any work in it."""
        span, device = self._ledger.whole(party), self._scene.device
        was_resident = party in (device.owners.resident, device.owners.seated)
        return bool(span and span.stays > was_resident) or party in device.sampled.spans

    def _names(self, party: Party) -> set[str]:
        """The kernel keeps only 15 characters of a name, so the command's counts too."""
        process = self._scene.process(party)
        names = (process.name, *map(posixpath.basename, process.command[:1])) if process else ()
        client = self._scene.clients.get(party)
        return {name for name in (*names, client and client.name) if name}

    def _is_display(self, party: Party) -> bool:
        listed = {*DISPLAY_NAMES, *self._scene.analysis.clients.display_names, *self._rules.display}
        tenure = self._scene.tenure(party)
        if not self._names(party).isdisjoint(listed):
            return not self._scene.lists_kinds or bool(tenure and "graphics" in tenure.kinds)
        if not tenure or tenure.kinds != {"graphics"}:
            return False
        return self.window is None or tenure.first_ns < self.window.start_ns

    def _may_share_mps(self, party: Party) -> bool:
        tenure, name = self._scene.tenure(party), self._scene.name(party)
        return not tenure or "mps" in tenure.kinds or not name or name.startswith(_MPS_SERVER)

    def _hidden_role(self) -> Role:
        if self.job_may_be_hidden or self.job_uses_mps:
            return "unknown"
        return self._hidden_excuse or "other"

    @cached_property
    def _hidden_excuse(self) -> Role | None:
        if self._scene.roster.shares_driver_pids and self._census_is_timely:
            roles = {self.role(party) for party in self.hidden_holders()}
            if roles and roles <= {"display", "allowed"}:
                return "display" if "display" in roles else "allowed"
        return None
