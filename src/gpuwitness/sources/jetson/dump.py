"""Writes what nvgpu says, untranslated, for checking this backend against a real board.

    sudo python -m gpuwitness.sources.jetson.dump OUT.jsonl.gz [SECONDS]

It holds the names and pids of the processes that use the GPU, and no command lines.
"""

import gzip
import json
import signal
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import click

from gpuwitness import __version__
from gpuwitness.errors import GpuwitnessError
from gpuwitness.files import Kind, Output
from gpuwitness.sources.jetson import engine_status, nvmap, refusals
from gpuwitness.sources.jetson.board import Board
from gpuwitness.sources.jetson.ctxsw import CtxswDevice, UnknownLayout
from gpuwitness.sources.jetson.nodes import Nodes
from gpuwitness.sources.system import Clock, Files
from gpuwitness.units import MS, SECOND

_ONCE = ("/etc/nv_tegra_release", "/proc/version", "/proc/device-tree/model", "/proc/device-tree/compatible")
_EACH_SECOND = (nvmap.CLIENTS, engine_status.STATUS, engine_status.SCHEDULE)


def readings(
    duration_ns: int, nodes: Nodes, files: Files, clock: Clock, sleep: Callable[[float], None] = time.sleep
) -> Iterator[dict[str, Any]]:
    """The gauge every 5 ms, which shows how the firmware sets it; the trace every 100 ms."""

    def texts(*paths: str) -> dict[str, Any]:
        return {"t_ns": clock.now_ns(), "files": {path: _text(files, path) for path in paths}}

    folder = Board(files).folder()
    with closing(CtxswDevice(nodes)) as device:
        frequencies = (f"{folder}/ptimer_{each}_freq" for each in ("ref", "src"))
        yield {"gpuwitness": __version__} | texts(*_ONCE, *frequencies)
        device.start()
        end_ns, drain_ns, debug_ns = clock.now_ns() + duration_ns, 0, 0
        while (now_ns := clock.now_ns()) < end_ns:
            if now_ns >= drain_ns:
                drain_ns, pair = now_ns + 100 * MS, [now_ns, device.ticks(), clock.now_ns()]
                yield {"t_ns": now_ns, "clock": pair} | device.drain()._asdict()
            if now_ns >= debug_ns:
                debug_ns = now_ns + SECOND
                yield texts(*_EACH_SECOND)
            yield texts(f"{folder}/load")
            sleep(0.005)


def _text(files: Files, path: str) -> str | None:
    try:
        return files.read(path).decode(errors="replace")
    except OSError:
        return None


def _is_dump(path: Path) -> bool:
    with suppress(gzip.BadGzipFile, EOFError, zlib.error), gzip.open(path) as file:
        return file.read(100).startswith(b'{"gpuwitness": ')
    return False


@click.command(help=__doc__.partition("\n")[0])
@click.argument("out", type=click.Path(dir_okay=False, path_type=Path))
@click.argument("seconds", type=click.IntRange(1, 600), default=10)
def main(out: Path, seconds: int) -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):  # the trace must be turned off before we go
        signal.signal(number, signal.default_int_handler)
    try:
        with Output(out, Kind("an earlier dump", _is_dump)) as output:
            lines = [json.dumps(each) for each in readings(seconds * SECOND, Nodes(), Files(), Clock())]
            output.write(gzip.compress("\n".join([*lines, ""]).encode()))
    except (OSError, UnknownLayout) as error:
        refusal = refusals.trace(error)
        sys.exit(f"There is no context-switch trace: {refusal.cause}. {refusal.remedy}")
    except GpuwitnessError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
