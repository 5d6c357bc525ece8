"""Who used the GPU, when, and how sure are we.

Every source process imports this module, so the API is loaded only when it is first used.
"""

__version__ = "0.1.0"

TYPE_CHECKING = False  # type checkers go by the name, and importing `typing` takes milliseconds
if TYPE_CHECKING:
    from gpuwitness.api.bench import Comparison, Timing, bench, compare, do_bench
    from gpuwitness.api.monitor import Monitor
    from gpuwitness.api.reports import load, run
    from gpuwitness.api.watch import Watch, watch
    from gpuwitness.errors import GpuwitnessError
    from gpuwitness.evidence.job import Rules
    from gpuwitness.report import Report
    from gpuwitness.report.snapshot import Event, Snapshot
else:
    _HOMES = {
        **dict.fromkeys(("Comparison", "Timing", "bench", "compare", "do_bench"), "api.bench"),
        "Event": "report.snapshot",
        "GpuwitnessError": "errors",
        "Monitor": "api.monitor",
        "Report": "report",
        "Rules": "evidence.job",
        "Snapshot": "report.snapshot",
        "Watch": "api.watch",
        "load": "api.reports",
        "run": "api.reports",
        "watch": "api.watch",
    }

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})


__all__ = [
    "Comparison",
    "Event",
    "GpuwitnessError",
    "Monitor",
    "Report",
    "Rules",
    "Snapshot",
    "Timing",
    "Watch",
    "bench",
    "compare",
    "do_bench",
    "load",
    "run",
    "watch",
]
