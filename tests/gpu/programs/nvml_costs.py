"""Prints the median and the longest time of each call that reads the clocks, in microseconds, as JSON."""

import json
import statistics
import timeit
from functools import partial

from gpuwitness.sources.nvidia.nvml import Nvml

nvml, costs_us = Nvml(), {}
nvml.start()
for call in (nvml.sm_mhz, nvml.memory_mhz, nvml.clock_event_reasons, nvml.next_xid):
    seconds = timeit.repeat(partial(call, 0), repeat=50, number=1)
    costs_us[call.__name__] = round(1e6 * statistics.median(seconds)), round(1e6 * max(seconds))
print(json.dumps(costs_us))
