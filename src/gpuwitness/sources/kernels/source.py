"""The source of kernels: it listens on an abstract socket, to which each process's library connects."""

import select
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress

from gpuwitness.evidence.activity import ActivitiesUnavailable, ActivityCoverage, ActivityHorizon
from gpuwitness.evidence.stream import AnyRecord
from gpuwitness.sources.identities import Identities
from gpuwitness.sources.kernels import refusals
from gpuwitness.sources.kernels.sender import LEFT, REMAINS, Sender
from gpuwitness.sources.procfs import Procfs
from gpuwitness.sources.system import Clock
from gpuwitness.units import MS, SECOND

_CREDENTIALS = struct.Struct("iII")
_MOST_BYTES_A_POLL = 8 << 20
_MARGIN_NS, _LONGEST_LAG_NS = SECOND, 600 * SECOND
"""Kernels that come later than this still count, but are no longer laid over the trace."""


class KernelSource:
    """Receives the job's kernels."""

    period_ns = 100 * MS

    def __init__(
        self,
        address: str,
        uid: int,
        refusal: tuple[str, str] | None = None,
        only_gpu: str | None = None,
        attaches: bool = False,
    ) -> None:
        self._address, self._uid, self._refusal, self._only_gpu = address, uid, refusal, only_gpu
        self._clock = Clock()
        self._identities = Identities(Procfs(), self._clock, "/dev/nvidia")
        self._door = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        self._senders: dict[int, tuple[socket.socket, Sender]] = {}
        self._readable = select.poll()
        self._anyone_came = False
        self._if_nobody_comes = refusals.CANNOT_ATTACH if attaches else refusals.NOBODY_CAME

    def open(self) -> Iterator[AnyRecord]:
        if self._refusal:
            yield ActivitiesUnavailable(None, *self._refusal)
            return
        self._door.bind(f"\0{self._address}")
        self._door.listen(socket.SOMAXCONN)
        yield ActivityCoverage()

    def poll(self, final: bool) -> Iterator[AnyRecord]:
        if self._refusal:
            return
        now_ns = self._clock.now_ns()
        yield from self._admit(now_ns)
        yield from self._listen()
        yield from self._identities.recheck(final)
        if not final:
            horizon_ns = min([now_ns, *(sender.progress.horizon_ns for _, sender in self._senders.values())])
            yield ActivityHorizon(max(horizon_ns, now_ns - _LONGEST_LAG_NS) - _MARGIN_NS)
        elif not self._anyone_came:
            yield ActivitiesUnavailable(None, *self._if_nobody_comes)
        for fd in list(self._senders) if final else ():
            yield from self._part(fd, REMAINS)

    def close(self) -> None:
        self._door.close()

    def _admit(self, now_ns: int) -> Iterator[AnyRecord]:
        """Anyone can connect. The kernel says who it is, by the pid that it has in our namespace."""
        with suppress(BlockingIOError):
            while True:
                line, _ = self._door.accept()
                credentials = line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
                pid, uid, _ = _CREDENTIALS.unpack(credentials)
                if not pid or uid not in (self._uid, 0):
                    line.close()
                    continue
                self._anyone_came = True
                self._senders[line.fileno()] = line, Sender(pid, now_ns, self._only_gpu)
                self._readable.register(line, select.POLLIN)
                yield from self._identities.describe([pid])

    def _listen(self) -> Iterator[AnyRecord]:
        """A socket holds little, so we wait a moment for a sender that has more."""
        left = _MOST_BYTES_A_POLL
        while left > 0 and (ready := self._readable.poll(2)):
            for fd, _ in ready:
                line, sender = self._senders[fd]
                try:
                    data = line.recv(1 << 20)
                    yield from sender.feed(data)
                except (ValueError, OSError) as error:
                    yield from self._part(fd, f"What it sent could not be read: {error}.")
                    continue
                left -= max(len(data), 4096)
                if not data:
                    yield from self._part(fd, LEFT)

    def _part(self, fd: int, if_cut_off: str) -> Iterator[AnyRecord]:
        line, sender = self._senders.pop(fd)
        self._readable.unregister(fd)
        line.close()
        yield from sender.finish(if_cut_off)
