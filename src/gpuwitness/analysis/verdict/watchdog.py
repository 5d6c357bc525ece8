"""The driver's watchdog, which on a desktop gives the engine a tiny piece of work every 7 s."""

from gpuwitness.analysis.measure.device import Device
from gpuwitness.analysis.measure.process_table import KERNEL
from gpuwitness.analysis.timing import WATCHDOG_APART_NS, WATCHDOG_WORK_NS
from gpuwitness.intervals import Interval


def kernel_is_watchdog(device: Device, job: Interval) -> bool:
    """Whether the watchdog explains all stays without a process: it runs, and they are seldom and light.

    Their length says nothing, since an idle context stays until another wants the engine.
    """
    stays, use = device.traced.whole(KERNEL), device.use_over_time
    if not (device.gpu.watchdog and stays and use):
        return False
    is_seldom = device.kernel_stays.least_apart_ns >= WATCHDOG_APART_NS
    return is_seldom and use.within(KERNEL, job).low_ns <= stays.stays * WATCHDOG_WORK_NS
