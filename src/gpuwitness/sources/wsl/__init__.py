"""WSL2, where the GPU belongs to Windows. None of this has run on real hardware: see docs/wsl.md."""

from msgspec.structs import replace

from gpuwitness.sources.source import SourceSpec
from gpuwitness.sources.system import Files
from gpuwitness.units import MS, SECOND

DEVICE = "/dev/dxg"
LAST_ANSWER_NS = 9 * SECOND
"""Windows may take "several seconds" to end a trace. Trace.cs waits for 8."""


def is_here(files: Files | None = None) -> bool:
    """By the device and not by the kernel's name, which a custom kernel may change."""
    try:
        return "dxg" in (files or Files()).listdir("/dev")
    except OSError:
        return False


def usual_places(tool: str) -> list[str]:
    """Patterns for its path. They are not on the PATH under sudo, or with `appendWindowsPath=false`."""
    if not tool.endswith(".exe"):
        return [f"/usr/lib/wsl/lib/{tool}"]
    folders = "System32", "System32/WindowsPowerShell/v1.0"
    return [f"{drive}/Windows/{folder}/{tool}" for drive in ("/mnt/?", "/?") for folder in folders]


def plan(census_ns: int) -> list[SourceSpec]:
    return [
        SourceSpec("windows", f"{__name__}.host:HostSource", stop_ns=LAST_ANSWER_NS + SECOND),
        SourceSpec("distro", f"{__name__}.distro:DistroSource", {"period_ns": census_ns}),
        SourceSpec("docker", f"{__name__}.docker:DockerSource", {"period_ns": max(100 * MS, 5 * census_ns)}),
    ]


def transcribing(spec: SourceSpec, path: str) -> SourceSpec:
    """Has the source for Windows also write what it is told to that file. Any other stays as it is."""
    return replace(spec, arguments=spec.arguments | {"transcript": path}) if spec.name == "windows" else spec
