"""The log of one GPU's clocks, from synthetic readings."""

from collections import Counter

import numpy as np

from gpuwitness.analysis.measure.clock_speeds import ClockSpeedLog
from gpuwitness.evidence.clock_speeds import ClockSpeeds
from gpuwitness.intervals import Interval
from gpuwitness.units import SECOND


def test_a_reading_holds_until_the_next_or_until_it_is_too_old():
    log, times_ns = ClockSpeedLog(), np.array([9, 10, 19, 20, 30, 44, 45])
    assert np.isnan(log.sm_mhz(times_ns)).all()
    for t_ns, sm_mhz in ((10, 1980), (20, None), (30, 1485)):
        log.add(ClockSpeeds("gpu", t_ns, 15, sm_mhz, 2619))
    np.testing.assert_equal(log.sm_mhz(times_ns), [np.nan, 1980, 1980, np.nan, 1485, 1485, np.nan])
    np.testing.assert_equal(log.memory_mhz(times_ns), [np.nan, *[2619] * 5, np.nan])


def test_old_readings_are_summed_and_stay_exact_between_marks():
    log, window = ClockSpeedLog(), Interval(100 * SECOND + 7, 2000 * SECOND + 7)
    for t_ns in window:
        log.mark(t_ns)
    for second in range(5000):
        log.add(ClockSpeeds("gpu", second * SECOND, 2 * SECOND, 1000 + second // 1000))
    by_mhz = Counter({state.sm_mhz: ns for state, ns in log.time_by_state(window).items()})
    assert by_mhz == {1000: 900 * SECOND - 7, 1001: 1000 * SECOND, 1002: 7}
    assert log.time_by_state(Interval(0, 5000 * SECOND)).total() == 5000 * SECOND
    assert len(log._states) <= 601 and len(log._sums) == 3
    assert log.sm_mhz(np.array([4700 * SECOND])) == 1004
