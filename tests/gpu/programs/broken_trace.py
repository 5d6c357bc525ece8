"""Times PyTorch work with a sound trace and then with three broken ones. It prints the timings as JSON.

It needs neighbours that make some 10,000 records a second.
"""

import sys
import threading
import time
from unittest import mock

import msgspec
import psutil
import torch

import gpuwitness
from gpuwitness.analysis.measure.switch_decoder import SwitchDecoder

data = torch.zeros(64 << 20, device="cuda")


def trace_source():
    return next(child for child in psutil.Process().children() if child.name() == "gpuw-trace")


def sound():
    return gpuwitness.bench(lambda: data.add_(1), seconds=0.4)


def overflowing():
    """The source is stopped until its ring is full, and goes on once the calls have been made."""
    (source := trace_source()).suspend()
    time.sleep(4)
    threading.Timer(1.5, source.resume).start()
    return sound()


def killed():
    trace_source().kill()
    return sound()


def restarted():
    time.sleep(3)
    return sound()


def silent():
    """The source lives, and no record arrives."""
    with mock.patch.object(SwitchDecoder, "add"):
        return sound()


timings = {way.__name__: way() for way in (sound, overflowing, killed, restarted, silent)}
print(*(f"{way}: {timing}" for way, timing in timings.items()), sep="\n", file=sys.stderr)
summaries = {way: msgspec.structs.replace(timing, samples=[]) for way, timing in timings.items()}
print(msgspec.json.encode(summaries).decode())
