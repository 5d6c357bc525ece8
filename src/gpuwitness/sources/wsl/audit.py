"""Holds the trace against the counters.

Work can go past the trace: one long packet from before it began, or a submission from user mode.
"""

from collections import deque
from collections.abc import Iterable, Iterator

from gpuwitness.evidence.coverage import Gap
from gpuwitness.sources.wsl.counters import Growth
from gpuwitness.sources.wsl.names import SYSTEM_PID, VM_NAMES, Directory
from gpuwitness.sources.wsl.objects import Route
from gpuwitness.sources.wsl.packets import Piece
from gpuwitness.units import MS, SECOND, format_duration

_NOISE_NS = MS
_LAG_NS = SECOND
"""A counter may show work this long after it was done."""
_VM_NOISE_NS, _OVERCOUNT = 100 * MS, 1.5
"""A VM's counter has been seen to run 35% ahead of the clock."""
_ANY_VM = -1


class Audit:
    """Each process that the counters show must be in the trace.

    A VM's guests share its counter, where one's packets would cover for another's. So amounts count, too.
    """

    def __init__(self, gpus: dict[int, str], directory: Directory) -> None:
        self._gpus, self._directory = gpus, directory
        self._growths: deque[tuple[str, Growth]] = deque()
        self._worked_ns: dict[tuple[str, int], int] = {}
        self._uncounted_ns = dict.fromkeys(gpus.values(), 0.0)
        """How much more the VMs' counters may gain, by the trace."""
        self._since_ns = 0

    def expect(self, gpu: str, growth: Growth) -> None:
        self._since_ns = self._since_ns or growth.start_ns - _LAG_NS
        self._growths.append((gpu, growth))

    def compare(self, pieces: Iterable[Piece], until_ns: int) -> Iterator[Gap]:
        """Takes all traced work since the last call."""
        reach_ns: dict[Route, int] = {}
        for route, start_ns, end_ns in sorted(pieces, key=lambda piece: piece.start_ns):
            if not (route.owner and (gpu := self._gpus.get(route.luid or 0))):
                continue
            key = gpu, route.owner.windows_pid if route.owner.vm is None else _ANY_VM
            self._worked_ns[key] = max(end_ns, self._worked_ns.get(key, 0))
            if route.owner.vm is not None and end_ns > (reached_ns := reach_ns.get(route, self._since_ns)):
                self._uncounted_ns[gpu] += _OVERCOUNT * (end_ns - max(start_ns, reached_ns))
                reach_ns[route] = end_ns
        while self._growths and self._growths[0][1].end_ns <= until_ns:
            yield from self._untraced(*self._growths.popleft())
        self._worked_ns = {key: t for key, t in self._worked_ns.items() if t > until_ns - 60 * SECOND}

    def _untraced(self, gpu: str, growth: Growth) -> Iterator[Gap]:
        if not growth.is_legible:
            yield Gap(gpu, "evidence_missing", growth.start_ns, growth.end_ns, "Windows counter")
        for pid, busy_ns in growth.busy_ns.items():
            name = self._directory.name(pid, growth.end_ns)
            worked_ns = self._worked_ns.get((gpu, _ANY_VM if name in VM_NAMES else pid), 0)
            is_absent = busy_ns > _NOISE_NS and worked_ns < growth.start_ns - _LAG_NS
            is_short = name in VM_NAMES and not self._explains(gpu, busy_ns)
            # The scheduler's own packets, which are left out of the trace, count for System.
            if (is_absent or is_short) and pid != SYSTEM_PID:
                who = f"{name or 'a process'} (pid {pid})"
                detail = f"Windows counted {format_duration(busy_ns)} for {who}, which it does not show"
                yield Gap(gpu, "trace_stalled", growth.start_ns, growth.end_ns + _LAG_NS, detail)

    def _explains(self, gpu: str, busy_ns: int) -> bool:
        left_ns = self._uncounted_ns[gpu] - busy_ns
        self._uncounted_ns[gpu] = max(left_ns, 0)
        return left_ns > -_VM_NOISE_NS
