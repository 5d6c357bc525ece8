"""The intervals hold the truth as often as they say, on synthetic values."""

import numpy as np
import pytest

from gpuwitness.analysis.medians import median, ratio


@pytest.mark.parametrize("count", [6, 9, 30, 1000])
def test_the_intervals_hold_the_truth_and_are_not_much_wider(count):
    draws = np.random.default_rng(count).lognormal(0, 0.2, (1000, 2, count))
    medians = [(median(1.5 * new), median(base)) for new, base in draws]
    assert 0.94 < np.mean([base.low <= 1 <= base.high for _, base in medians]) < 0.999
    assert np.mean([each.low <= 1.5 <= each.high for each in (ratio(*pair) for pair in medians)]) > 0.94


def test_too_few_values_give_no_median():
    assert median([1, 2, 3, 4, 5]) is None
