"""Medians and their ratios with 95% intervals, which assume nothing about the distribution; and means."""

import math
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

LEAST_COUNT = 6
"""The extremes of fewer values hold the median less than 95 times in 100."""
_LEAST_FOR_MEAN = 30


class Estimate(NamedTuple):
    """A figure and its 95% interval."""

    value: float
    low: float
    high: float


def median(values: ArrayLike) -> Estimate | None:
    """The interval lies between two of the values, by the binomial distribution of their ranks."""
    ordered = np.sort(np.asarray(values, np.float64))
    if (outside := count_outside(len(ordered))) is None:
        return None
    return Estimate(float(np.median(ordered)), float(ordered[outside]), float(ordered[-1 - outside]))


def count_outside(count: int) -> int | None:
    """How many of so many values lie beyond each end of their median's interval. None if it has none."""
    return None if count < LEAST_COUNT else max(0, math.floor((count - 1) / 2 - 0.98 * math.sqrt(count)))


def mean(value: float, deviation: float, count: int) -> Estimate | None:
    """This interval takes the mean to be normally distributed, so it needs more values."""
    error = 2 * deviation / math.sqrt(count or 1)
    return (
        Estimate(value, value - error, value + error) if count >= _LEAST_FOR_MEAN and error < value else None
    )


def ratio(new: Estimate, base: Estimate) -> Estimate:
    """Of two independent, positive figures. Their relative errors add in quadrature."""
    down = math.hypot(math.log(new.value / new.low), math.log(base.high / base.value))
    up = math.hypot(math.log(new.high / new.value), math.log(base.value / base.low))
    value = new.value / base.value
    return Estimate(value, value * math.exp(-down), value * math.exp(up))


def change(found: Estimate, tolerance: float) -> Literal["same", "slower", "faster", "unknown"]:
    """Of a ratio of times. It is unknown if the interval has room for both no change and a real one."""
    if found.low > 1 and found.value > 1 + tolerance:
        return "slower"
    if found.high < 1 and found.value < 1 / (1 + tolerance):
        return "faster"
    return "same" if 1 / (1 + 2 * tolerance) <= found.low and found.high <= 1 + 2 * tolerance else "unknown"
