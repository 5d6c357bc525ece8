"""One GPU's time as lanes of bars, few enough to draw. Points in time are Unix nanoseconds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuwitness.report import Period, ProcessReport


class Bars(NamedTuple):
    """In order of time. A bar is one stay, or reaches from the first to the last of several."""

    start: NDArray[np.int64]
    end: NDArray[np.int64]
    held_ns: NDArray[np.int64]
    stays: NDArray[np.int64]
    """Those that begin in it."""


class Lane(NamedTuple):
    """One process's bars."""

    process: ProcessReport
    bars: Bars
    is_sampled: bool
    """Its bars are periods of load samples, and `held_ns` is an estimate of the work in them."""


class Timeline(NamedTuple):
    """One GPU's lanes, and the periods without a trace."""

    lanes: list[Lane]
    untraced: list[Period]
