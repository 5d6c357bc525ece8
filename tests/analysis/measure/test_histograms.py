"""Quantiles from histograms, against those of the synthetic values themselves."""

import numpy as np
import pytest

from gpuwitness.analysis import medians
from gpuwitness.analysis.measure.kernels.histograms import Histograms


@pytest.mark.parametrize("scale_ns", [700, 15e3, 1.5e6, 3e12])
@pytest.mark.parametrize("count", [6, 7, 50_000])
def test_quantiles_are_within_a_thousandth(scale_ns, count):
    values = (np.random.default_rng(1).lognormal(0, 1, (2, count)) * [[scale_ns], [9e4]]).astype(np.int64)
    histograms = Histograms()
    for part in np.array_split(values, 9, axis=1):
        histograms.add(np.repeat([0, 1], part.shape[1]), part.ravel())
    for numbers in ([0], [1], [0, 1]):
        histogram, exact = histograms.of(numbers), values[numbers].ravel()
        assert (histogram.count, histogram.sum) == (len(exact), exact.sum())
        found = [*map(histogram.quantile, (0, 0.25, 0.5, 1)), *histogram.median_interval()]
        expected = [*np.quantile(exact, (0, 0.25, 0.5, 1)), *medians.median(exact)[1:]]
        assert found == pytest.approx(expected, rel=0.001, abs=0.5)


def test_no_values_have_no_median_and_one_is_exact():
    histograms = Histograms()
    histograms.add(np.array([1]), np.array([123_456_789]))
    none, one = histograms.of([0]), histograms.of([1])
    assert (none.quantile(0.5), one.quantile(0.5), one.median_interval()) == (None, 123_456_789, (None, None))


def test_what_is_kept_does_not_grow_with_the_count():
    histograms, chance = Histograms(), np.random.default_rng(1)
    for _ in range(100):
        histograms.add(np.zeros(5000, np.int64), chance.integers(1 << 20, 1 << 21, 5000))
    assert histograms._bins.shape[1] == 1024 and histograms._pending_count < 20_000
