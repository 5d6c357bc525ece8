"""The self-test's loads on synthetic Linux GPUs.

`launch` makes up whole trials. As a program, this is the real load on the GPU of `fakes.live`.
"""

import atexit
import sys
import time

import msgspec

from fakes import live, synthetic
from fakes.synthetic import JOB, OTHER, START_NS
from gpuwitness.doctor.selftest import load
from gpuwitness.doctor.selftest.load import Plan, Truth
from gpuwitness.doctor.selftest.trials import Trial
from gpuwitness.units import MS

_VISITS = {
    "lone": (0, 0, 0),
    "intrusion": (1, 0.072, 0.01),
    "split": (200, 2.062, 2),
    "brief-stays": (60, 0.262, 0.2),
    "long-stays": (90, 2.168, 2.093),
}
"""How many stays the neighbour has, how long each is, and how much of that is work, in milliseconds."""


def launch(uuid, loads, tasks=None):
    """The job fills the GPU from 200 to 2800 ms, but for a visit every 10 ms."""
    count, length, work = _VISITS[loads.name]
    stays, since = [], 200
    for start in range(500, 500 + 10 * count, 10):
        stays += (JOB, since, start), (OTHER, start + 0.001, start + 0.001 + length)
        since = start + 0.002 + length
    holders = [synthetic.JOB_LISTED, *[synthetic.THERE_ALL_ALONG] * bool(count)]
    frames = synthetic.frames(synthetic.recording([*stays, (JOB, since, 2800)], holders), tasks)
    period = START_NS + 200 * MS, START_NS + 2800 * MS
    neighbour = Truth(OTHER, round(count * work * MS), 0, *period) if count else None
    return Trial(Truth(JOB, round((2600 - count * length) * MS), 0, *period), neighbour, frames=frames)


class _Spinner:
    def __init__(self):
        self._busy_ns = 0
        live.take_or_leave()
        atexit.register(live.take_or_leave)

    def spin(self, busy_ns, kernels):
        self._busy_ns += busy_ns * kernels
        time.sleep(busy_ns * kernels / 1e9)

    def truth(self):
        return self._busy_ns, 0


def command(plan):
    """In place of `load.command`. It takes a fifth of the time."""
    brief = msgspec.structs.replace(plan, duration_ns=plan.duration_ns // 5, trigger_after_ns=0)
    return [sys.executable, "-m", __name__, msgspec.json.encode(brief).decode()]


if __name__ == "__main__":
    load.Spinner = _Spinner
    load.main(msgspec.json.decode(sys.argv[1], type=Plan))
