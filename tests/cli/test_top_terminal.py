"""`top` on a pseudo-terminal, whose screen an emulator keeps."""

import fcntl
import os
import pty
import select
import signal
import struct
import subprocess
import sys
import termios
import time
from contextlib import contextmanager

import pyte
import pytest

from fakes import live
from fakes.cluster import Crowd


class Terminal:
    def __init__(self):
        self.ours, self.theirs = pty.openpty()
        self.screen = pyte.Screen(100, 24)
        self._stream, self.output = pyte.ByteStream(self.screen), b""
        self.resize(100, 24)

    def resize(self, width, height):
        self.screen.resize(height, width)
        fcntl.ioctl(self.theirs, termios.TIOCSWINSZ, struct.pack("HHHH", height, width, 0, 0))

    def until(self, words, line=slice(None)):
        deadline = time.monotonic() + 60
        while words not in "".join(self.screen.display[line]):
            assert select.select([self.ours], [], [], max(0, deadline - time.monotonic()))[0], (
                self.screen.display
            )
            self._stream.feed(os.read(self.ours, 1 << 16))

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self.theirs)[3] & termios.ECHO)


@contextmanager
def top(tmp_path, term="linux"):
    capture, terminal = Crowd(5, gpus=2).write(tmp_path / "crowd.gpuw"), Terminal()
    environment = live.environment(tmp_path, TERM=term, LC_ALL="C.UTF-8")
    environment = {k: v for k, v in environment.items() if k not in ("NO_COLOR", "COLUMNS", "LINES")}
    command = [sys.executable, "-m", "gpuwitness", "top", "--replay", capture, "--speed", "100"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal.theirs)
    with subprocess.Popen(command, env=environment, **streams) as process:
        try:
            yield process, terminal
        finally:
            process.kill()
            os.close(terminal.ours)
            os.close(terminal.theirs)


@pytest.mark.parametrize(("term", "down"), [("linux", b"\x1b[B"), ("screen-256color", b"\x1bOB")])
def test_keys_colours_and_a_new_size(tmp_path, term, down):
    with top(tmp_path, term) as (process, terminal):
        terminal.until("ENDED")
        os.write(terminal.ours, down + down)
        terminal.until("3/", line=slice(22, 23))
        swatches = {
            cell.fg for row in terminal.screen.buffer.values() for cell in row.values() if cell.data == "■"
        }
        assert len(swatches) > 2
        os.write(terminal.ours, "/字 q\x7fx\n".encode())
        terminal.until("No process matches")
        terminal.until("x  q quit")
        terminal.resize(60, 12)
        process.send_signal(signal.SIGWINCH)
        os.write(terminal.ours, b"?")
        terminal.until("select a process")
        terminal.until("q quit", line=slice(11, 12))
        os.write(terminal.ours, b"q")
        assert (process.wait(30), terminal.echoes) == (0, True)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 0), (signal.SIGTERM, -signal.SIGTERM)])
def test_a_signal_leaves_the_terminal_usable(tmp_path, number, status):
    with top(tmp_path) as (process, terminal):
        terminal.until("ENDED")
        assert not terminal.echoes
        process.send_signal(number)
        assert (process.wait(30), terminal.echoes) == (status, True)


def test_an_unknown_terminal_gets_a_remedy(tmp_path):
    with top(tmp_path, "no-such-terminal") as (process, terminal):
        terminal.until("set TERM=")
        assert process.wait(30) == 1
