"""Who is on the engine right now, by debugfs. It takes root, and each read dumps every channel."""

import re
from enum import Enum

from gpuwitness.sources.system import Files

STATUS = "/sys/kernel/debug/gpu.0/status"
SCHEDULE = "/sys/kernel/debug/gpu.0/fifo/sched"
_GRAPHICS_ENGINE = re.compile(rb" eng 0:\s+id: (\d+) \((tsg|channel)\), next_id: [^,]*, ctx status: (\w+)")
_CHANNEL = re.compile(rb"^(\d+) +(\d+) +([1-9]\d*) ", re.MULTILINE)  # channel, group, pid


class Seat(Enum):
    """What stands in for a resident's pid where there is none."""

    EMPTY = "empty"
    UNKNOWN = "unknown"


def resident(files: Files) -> int | Seat:
    try:
        engine = _GRAPHICS_ENGINE.search(files.read(STATUS))
        if not engine or engine[3] != b"valid":  # anything but these two states is half way through a switch
            return Seat.EMPTY if engine and engine[3] == b"invalid" else Seat.UNKNOWN
        channels = _CHANNEL.findall(files.read(SCHEDULE))
    except OSError:
        return Seat.UNKNOWN
    is_group = engine[2] == b"tsg"
    pids = {int(pid) for channel, group, pid in channels if engine[1] == (group if is_group else channel)}
    return pids.pop() if len(pids) == 1 else Seat.UNKNOWN
