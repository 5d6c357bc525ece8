"""Follows the trace that another gpuwitness holds."""

import os
import socket
import struct
import time

from gpuwitness.evidence.stream import AnyRecord, Decoder, Frame, StreamError
from gpuwitness.sources.jetson import refusals
from gpuwitness.sources.jetson.refusals import Refused
from gpuwitness.sources.system import Clock

TIMEOUT_S = 2.0
_CREDENTIALS = struct.Struct("iII")
_UNMAPPED_UID = 65534
"""In a user namespace, this is what every user outside it looks like."""


class Subscription:
    """Whatever goes wrong raises `Refused`, after which it only needs closing."""

    def __init__(self, connection: socket.socket, clock: Clock) -> None:
        self._connection, self._clock, self._decoder = connection, clock, Decoder()
        self._sequence: int | None = None
        self._vouched_ns = -1
        """The holder has delivered what happened up to here."""

    @classmethod
    def connect(cls, path: str, clock: Clock) -> "Subscription | None":
        """None if nobody serves there. A forged trace could clear any job, so we ask the kernel who does."""
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(TIMEOUT_S)
        try:
            connection.connect(path)
        except OSError as error:
            connection.close()
            if isinstance(error, PermissionError):
                raise Refused(refusals.socket_denied(path)) from error
            return None
        peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        pid, uid, _ = _CREDENTIALS.unpack(peer)
        if uid not in (0, os.geteuid()) or uid == _UNMAPPED_UID:
            connection.close()
            raise Refused(refusals.socket_untrusted(path, pid, uid))
        return cls(connection, clock)

    def read(self, final: bool = False) -> list[AnyRecord]:
        """Waits for the holder to pass the present, since our own frame will vouch for all before it."""
        records: list[AnyRecord] = []
        t_ns, deadline = self._clock.now_ns(), time.monotonic() + TIMEOUT_S
        try:
            while self._vouched_ns < t_ns:
                for frame in self._receive(deadline):
                    self._check(frame)
                    records += frame.records
        except Refused as refused:
            refused.last_records = records
            raise
        return records

    def close(self) -> None:
        self._connection.close()

    def _receive(self, deadline: float) -> list[Frame]:
        try:
            self._connection.settimeout(max(deadline - time.monotonic(), 0.001))
            if data := self._connection.recv(1 << 20):
                return self._decoder.feed(data)
        except TimeoutError as error:
            raise _lost(f"did not answer within {TIMEOUT_S:g} s") from error
        except StreamError as error:
            raise _lost(f"sent what this version cannot read ({error})") from error
        except OSError:
            pass
        raise _lost(refusals.ENDED)

    def _check(self, frame: Frame) -> None:
        if not (frame.checkpoint if self._sequence is None else frame.sequence == self._sequence + 1):
            raise _lost("left out some of it")
        if frame.t_ns > self._clock.now_ns():
            raise _lost("has another clock than we, as in a time namespace")
        self._sequence, self._vouched_ns = frame.sequence, frame.t_ns


def _lost(why: str) -> Refused:
    return Refused(refusals.holder_lost(why))
