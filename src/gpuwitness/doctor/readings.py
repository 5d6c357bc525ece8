"""What the doctor read, before any check. A bundle is these, with the names taken out."""

from typing import Literal

import msgspec

from gpuwitness.evidence.coverage import Coverage, Unavailable
from gpuwitness.evidence.machine import Gpu, SelftestOutcome

Platform = Literal["linux", "wsl1", "wsl2", "jetson"]
Outcome = Literal["ok", "absent", "denied", "failed", "timed_out", "not_taken"]


class Reading(msgspec.Struct, frozen=True, omit_defaults=True):
    """The result of one probe: the content of a file or the output of a program, or why there is none."""

    outcome: Outcome
    text: str = ""
    error: str = ""

    @property
    def is_ok(self) -> bool:
        return self.outcome == "ok"

    @property
    def exists(self) -> bool:
        return self.outcome in ("ok", "denied")


class Survey(msgspec.Struct, frozen=True):
    """What gpuwitness's sources could observe when they were run for a moment."""

    in_host_pid_namespace: bool = False
    gpus: tuple[Gpu, ...] = ()
    coverage: tuple[Coverage, ...] = ()
    """Only the kinds of evidence that were still being delivered at the end."""
    refusals: tuple[Unavailable, ...] = ()
    failures: tuple[str, ...] = ()
    selftests: tuple[SelftestOutcome, ...] = ()


class Readings(msgspec.Struct, frozen=True):
    """Everything that was read on one machine. The checks need nothing else."""

    probes: dict[str, Reading]
    survey: Survey = Survey()

    def __getitem__(self, name: str) -> Reading:
        return self.probes.get(name, Reading("not_taken"))

    @property
    def kernel(self) -> str:
        return self["kernel"].text.strip()

    @property
    def platform(self) -> Platform:
        if self.kernel.endswith("-Microsoft"):
            return "wsl1"
        # A self-built kernel may have any name.
        if "microsoft" in self.kernel.lower() or self["/dev/dxg"].exists:
            return "wsl2"
        if "nvidia,tegra264" in self["board_compatible"].text:  # Thor has the desktop's driver
            return "linux"
        markers = "tegra_release", "/dev/nvgpu", "/dev/nvhost-ctrl-gpu"
        if any(self[each].exists for each in markers) or "nvidia,tegra" in self["board_compatible"].text:
            return "jetson"
        return "linux"

    @property
    def container(self) -> str | None:
        """Its kind, if we are in one."""
        marks = {
            "$KUBERNETES_SERVICE_HOST": "Kubernetes",
            "$APPTAINER_NAME": "Apptainer",
            "/run/.containerenv": "Podman",
            "/.dockerenv": "Docker",
        }
        return next((kind for mark, kind in marks.items() if self[mark].exists), None)
