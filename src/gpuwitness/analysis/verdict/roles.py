"""Each owner's role on one GPU: job, other, display, allowed, bystander, system or unknown."""

from functools import cached_property

from gpuwitness.analysis.identity.resolver import Resolver
from gpuwitness.analysis.measure.process_table import HIDDEN, KERNEL, NOT_PROCESSES, RESIDENT, UNSEEN, Owner
from gpuwitness.analysis.timing import LISTED_LATE_NS
from gpuwitness.analysis.verdict.watchdog import kernel_is_watchdog
from gpuwitness.evidence.job import Rules
from gpuwitness.intervals import Interval
from gpuwitness.report import Role
from gpuwitness.units import FOREVER

DISPLAY_NAMES = frozenset(
    {"X", "Xorg", "Xwayland", "gnome-shell", "mutter", "kwin_x11", "kwin_wayland", "plasmashell", "xfwm4"}
    | {"cinnamon", "marco", "compiz", "picom", "sway", "weston", "Hyprland", "cosmic-comp", "gamescope"}
)
_MPS_SERVER = "nvidia-cuda-mps"


class Roles:
    """`other` ran and is proven not to be the job's. A `bystander` holds a context and never ran."""

    def __init__(
        self, ids: Resolver, options: Rules, window: Interval | None, census_is_timely: bool
    ) -> None:
        self._ids, self._options, self._window = ids, options, window
        self._census_is_timely = census_is_timely
        self._known: dict[Owner, Role] = {}

    def __getitem__(self, owner: Owner) -> Role:
        if owner not in self._known:
            self._known[owner] = self._role(owner)
        return self._known[owner]

    @cached_property
    def job_may_be_hidden(self) -> bool:
        """Whether some of it may be behind pid 0, which stands for all other users."""
        ids = self._ids
        if ids.analysis.job and not ids.job_owners:
            pid_0_ran = bool(ids.device.traced.within(HIDDEN, *ids.analysis.job_period))
            return pid_0_ran and not self._hidden_excuse
        return ids.may_hide_part_of_job or any(p.process and ids.is_hidden(p) for p in ids.job_owners)

    def allowed_by(self, owner: Owner) -> str | None:
        """The word of --allow that names it."""
        return next((word for word in self._options.allow if word in self.pids_and_names(owner)), None)

    def pids_and_names(self, owner: Owner) -> set[str]:
        process, client = self._ids.process(owner), self._ids.clients.get(owner)
        pids = owner.driver_pid, process and process.pid, client and client.pid
        return {str(pid) for pid in pids if pid} | self._ids.names(owner)

    def may_have_run_unseen(self, owner: Owner) -> bool:
        """Whether a holder without time of its own may have had some under another pid, or unseen."""
        ids, lifetime = self._ids, self._ids.lifetimes.get(owner)
        if not (ids.coverage("trace") or owner in ids.clients) or (lifetime and "mps" in lifetime.kinds):
            return True
        if owner != UNSEEN and UNSEEN in ids.device.traced.spans:
            return True
        return any(traced not in (owner, RESIDENT) for traced in ids.candidate_pids(owner))

    def hidden_holders(self) -> list[Owner]:
        """The listed processes that can be behind pid 0 in the window."""
        start_ns, end_ns = self._window or self._ids.analysis.job_period
        return [
            owner
            for owner, lifetime in self._ids.lifetimes.items()
            if lifetime.absent_ns <= end_ns + LISTED_LATE_NS
            and lifetime.may_overlap(start_ns, FOREVER)
            and self._ids.is_hidden(owner)
        ]

    def _role(self, owner: Owner) -> Role:
        ids = self._ids
        if owner == HIDDEN:
            return "unknown" if self.job_may_be_hidden or ids.job_uses_mps else self._hidden_excuse or "other"
        if owner == KERNEL and kernel_is_watchdog(ids.device, ids.analysis.job_period):
            return "display"
        if owner in NOT_PROCESSES:
            return "system" if owner == KERNEL else "unknown"
        if belongs := ids.belongs(owner):
            return "job"
        if self.allowed_by(owner):
            return "allowed"
        if self._is_display(owner):
            return "display"
        if ids.job_uses_mps and self._may_share_mps(owner):
            return "unknown"
        if self._ran(owner):
            return "unknown" if belongs is None else "other"
        return "unknown" if self.may_have_run_unseen(owner) else "bystander"

    def _ran(self, owner: Owner) -> bool:
        """A stay that was under way when the trace began does not count: we did not see it begin."""
        device = self._ids.device
        span = device.traced.whole(owner)
        was_resident = owner in (device.stay_owners.resident, device.stay_owners.named_resident)
        return bool(span and span.stays > (1 if was_resident else 0)) or owner in device.sampled.spans

    def _is_display(self, owner: Owner) -> bool:
        """By its name if it has a graphics context, or else if it had only those and was there first."""
        ids, lifetime = self._ids, self._ids.lifetime(owner)
        if ids.names(owner) & {*DISPLAY_NAMES, *ids.analysis.clients.display_names, *self._options.display}:
            return not ids.lists_kinds or bool(lifetime and "graphics" in lifetime.kinds)
        if not lifetime or lifetime.kinds != {"graphics"}:
            return False
        return self._window is None or lifetime.first_ns < self._window.start_ns

    def _may_share_mps(self, owner: Owner) -> bool:
        lifetime, name = self._ids.lifetime(owner), self._ids.identify(owner).name
        return not lifetime or "mps" in lifetime.kinds or not name or name.startswith(_MPS_SERVER)

    @cached_property
    def _hidden_excuse(self) -> Role | None:
        """Pid 0 is excused if the list was read without a gap, and all who can be behind it are excused."""
        if self._ids.pids_are_ours and self._census_is_timely:
            roles = {self[owner] for owner in self.hidden_holders()}
            if roles and roles <= {"display", "allowed"}:
                return "display" if "display" in roles else "allowed"
        return None
