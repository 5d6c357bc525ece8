"""Ties the work in a profile to the calls that launched it. Both carry the same correlation id."""

import tempfile
import threading
import weakref

import numpy as np

from gpuwitness.intervals import Ints
from gpuwitness.storage.profile import UNKNOWN_DELAY
from gpuwitness.units import FOREVER

_MOST_BYTES_IN_MEMORY = 4 << 20


class Calls:
    """When each call to CUDA returned. Those of a large profile wait in a temporary file, in batches."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._batches: list[tuple[int, int, int, int]] = []
        """The lowest id, the highest, and the offset and size in the file."""
        self._lock = threading.Lock()

    def add(self, ids: Ints, ends_ns: Ints) -> None:
        """All of them come before the first question."""
        if len(ids):
            batch = np.array([ids, ends_ns]).take(np.lexsort((ends_ns, ids)), axis=1)
            self._batches.append((int(batch[0, 0]), int(batch[0, -1]), self._file.tell(), batch.nbytes))
            self._file.write(batch.tobytes())

    def delays_ns(self, ids: Ints, starts_ns: Ints) -> Ints:
        """From the return of its call to each start: 0 if that came first, and `UNKNOWN_DELAY` with no call.

        Of nested calls with one id the last to return counts, so no delay is too long.
        """
        order = ids.argsort(kind="stable")
        wanted, ends_ns = ids[order], np.full_like(ids, -FOREVER)
        for lowest, highest, offset, size in self._batches:
            if len(these := order[wanted.searchsorted(lowest) : wanted.searchsorted(highest, "right")]):
                known, known_ns = self._read(offset, size)
                at = known.searchsorted(ids[these], "right") - 1
                found_ns = np.where(known[at] == ids[these], known_ns[at], -FOREVER)
                ends_ns[these] = np.maximum(ends_ns[these], found_ns)
        return np.where(ends_ns > -FOREVER, (starts_ns - ends_ns).clip(0), UNKNOWN_DELAY)

    def _read(self, offset: int, size: int) -> Ints:
        with self._lock:
            self._file.seek(offset)
            return np.frombuffer(self._file.read(size), np.int64).reshape(2, -1)
