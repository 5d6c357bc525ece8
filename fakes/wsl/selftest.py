"""The self-test's loads on a synthetic Windows machine, where contexts take turns of one time slice.

A packet is in flight from its launch to its end, waiting included. Times are seconds on the distro's clock.
"""

from collections import deque
from dataclasses import dataclass, field

from fakes.wsl.machine import Machine, Program, ns
from gpuwitness.doctor.selftest.load import Plan, Truth
from gpuwitness.doctor.selftest.trials import Trial
from gpuwitness.units import MS, SECOND, US

_OPENS, _STARTS, _LAUNCH, _SWITCH = 0.3, 0.45, 10e-6, 60e-6
CHAT = {
    "Slack": 1 / 20,
    "Discord": 1 / 30,
    "ms-teams": 1 / 15,
    "steamwebhelper": 1 / 9,
    "NVIDIA Overlay": 1 / 7,
}
"""Programs that are on no list of displays, and how often each draws."""


class _Load:
    """Follows a plan as the real load does."""

    def __init__(self, program, plan, start):
        self.program, self.plan, self.start = program, plan, start
        self.due = self.launched = start
        self.left = plan.busy_ns / SECOND

    def finish_kernel(self, t):
        self.program.work.append((self.launched, t))
        self.due += self.plan.period_ns / SECOND
        self.launched, self.left = max(self.due, t + _LAUNCH), self.plan.busy_ns / SECOND
        if self.launched - self.start >= self.plan.duration_ns / SECOND:
            self.launched = None

    def truth(self):
        work, busy_ns = self.program.work, self.plan.busy_ns
        bursts = tuple((ns(start), ns(end), busy_ns) for start, end in work) * self.plan.itemise
        return Truth(self.program.pid - 700, busy_ns * len(work), 0, ns(self.start), ns(work[-1][1]), bursts)


def _take_turns(loads, time_slice, fast):
    """Kernels and slices are timed by the GPU's clock."""
    t, turns, resident = 0, deque(loads), None
    while waiting := [load.launched for load in turns if load.launched is not None]:
        t = max(t, min(waiting))
        load = turns[0]
        turns.rotate(-1)
        if load.launched is not None and load.launched <= t:
            ran = min(load.left, time_slice)
            t += (ran + _SWITCH * (load is not resident)) * (1 + fast)
            load.left, resident = load.left - ran, load
            if load.left < 1e-9:
                load.finish_kernel(t)


@dataclass
class Desktop:
    """A launcher for the self-test."""

    time_slice: float = 0.002168
    fast: float = 0.07
    """How much the distro's clock gains."""
    drawing: dict = field(default_factory=lambda: {"dwm": 1 / 60, **CHAT})
    trouble: dict = field(default_factory=dict)
    """For `Machine`."""
    spoil: object = None
    """Gets our loads' programs by their parts, once they have their true work, and may change them."""

    def __call__(self, uuid, loads):
        triggered = _STARTS + loads.job.trigger_after_ns / SECOND
        ours = {"job": _Load(Program("python", "job", _OPENS, pid=1000), loads.job, _STARTS)}
        if loads.neighbour:
            ours["neighbour"] = _Load(Program("python", "distro", pid=1004), loads.neighbour, triggered)
        if loads.windows_busy_ns:
            program = Program("powershell", "windows", pid=1008)
            ours["windows"] = _Load(program, Plan(loads.windows_busy_ns), triggered)
        length = _STARTS + loads.job.duration_ns / SECOND + 0.2
        others = [
            _Load(
                Program(name, "windows", pid=2000 + 4 * index),
                Plan(200 * US, round(period * SECOND), round(length * SECOND) - 20 * MS),
                start=0.001 * index,
            )
            for index, (name, period) in enumerate(self.drawing.items())
        ]
        _take_turns([*ours.values(), *others], self.time_slice, self.fast)
        truths = {part: load.truth() for part, load in ours.items()}
        ours["job"].program.ends = length - 0.1
        if self.spoil:
            self.spoil({part: load.program for part, load in ours.items()})
        programs = [load.program for load in (*ours.values(), *others)]
        clocks = {"drift": 1 / (1 + self.fast) - 1, "date_set": (1, -30 * self.fast), "lag": 0.25}
        machine = Machine(programs, length, selftest=None, **clocks | self.trouble)
        pid = ours["windows"].program.pid if loads.windows_busy_ns else None
        return Trial(truths["job"], truths.get("neighbour"), pid, frames=machine.frames())
