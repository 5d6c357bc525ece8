"""A synthetic CUDA driver, in place of `sources.cuda.Cuda`. Work takes its time on the host."""

import time
from contextlib import nullcontext

from fakes.driver import UUID


class FakeCuda:
    def __init__(self):
        self.events, self.allocated, self.cleared, self.streams = {}, {}, 0, set()
        self.stray_s = 0
        """Work on another stream, which only `synchronize` waits for."""

    def context(self):
        return nullcontext()

    def gpu_uuid(self):
        return UUID

    def l2_cache_bytes(self):
        return 1 << 20

    def allocate(self, size):
        self.allocated[4096] = size
        return 4096

    def free(self, address):
        del self.allocated[address]

    def clear(self, address, size, stream):
        self.cleared += size <= self.allocated[address]

    def create_event(self):
        self.events[event := len(self.events) + 1] = None
        return event

    def destroy_event(self, event):
        del self.events[event]

    def record(self, event, stream):
        self.events[event] = time.monotonic_ns()
        self.streams.add(stream)

    def wait_for(self, event):
        pass

    def elapsed_ns(self, start, end):
        return self.events[end] - self.events[start]

    def synchronize(self):
        if self.stray_s:
            time.sleep(self.stray_s)
        self.stray_s = 0
