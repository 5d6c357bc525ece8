"""The GPU's clock against the host's. The readings are synthetic."""

from gpuwitness.analysis.measure.clocks import GpuClock
from gpuwitness.evidence.engine import ClockPair
from gpuwitness.units import MS, SECOND, US


def test_it_follows_a_drift_and_is_not_misled_by_readings_that_were_kept_waiting():
    clock = GpuClock()
    for second in range(100):
        t_ns, true_ns = second * SECOND, second * 20 * US
        waited_ns = 4 * MS if second % 3 == 2 else 0
        assert clock.add(ClockPair("gpu", t_ns - 3 * US, t_ns - true_ns, t_ns + 3 * US + waited_ns)) is None
        assert abs(clock.offset_ns - true_ns) < 25 * US
