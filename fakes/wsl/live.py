"""The real script and the real C# under real PowerShell, with FakeWin32.cs for Windows.

As a program, it is a job that opens the stand-in for /dev/dxg and writes its own synthetic events.
"""

import base64
import sys
import time
from pathlib import Path

from msgspec.structs import replace

from fakes.wsl import etw
from gpuwitness.sources.system import Files
from gpuwitness.sources.wsl import DEVICE, plan
from gpuwitness.sources.wsl import distro as distro_source
from gpuwitness.sources.wsl.distro import DistroSource
from gpuwitness.sources.wsl.host import HostSource
from gpuwitness.sources.wsl.interop import Interop
from gpuwitness.units import FOREVER, MS


def lines(raws):
    """On Linux, .NET's clock is the monotonic one."""
    t_ns = time.monotonic_ns()
    return "".join(f"{t_ns} {r.id} {r.version} {base64.b64encode(r.payload).decode()}\n" for r in raws)


class World(Interop):
    def __init__(self, folder):
        self.folder = Path(folder)

    def create(self):
        dwm = etw.User(0x100, 2796, "dwm")
        (self.folder / "rundown").write_text(lines([*dwm.objects("rundown"), *etw.adapter_rundown()]))
        for name in ("spool", "counters", "dxg"):
            (self.folder / name).touch()
        return self

    def sessions(self):
        return {path.name: path.read_text() for path in self.folder.glob("gpuwitness-*")}

    def emit(self, raws):
        with (self.folder / "spool").open("a") as spool:
            spool.write(lines(raws))

    def specs(self):
        return [
            replace(spec, factory=f"{__name__}:{spec.name}", arguments={"folder": str(self.folder)})
            for spec in plan(20 * MS)
            if spec.name != "docker"
        ]

    def source(self, name):
        if name in ("Win32", "Cuda"):
            return Path(__file__).with_name("FakeWin32.cs").read_text().replace("WORLD", str(self.folder))
        return super().source(name)

    def find(self, tool):
        return {"powershell.exe": "pwsh"}[tool]

    def probe(self, token):
        self.emit(etw.probe(token))

    def ask(self, tool, *arguments, timeout_ns):
        return etw.SMI


class _Files(Files):
    def __init__(self, folder):
        self._device = f"{folder}/dxg"

    def readlink(self, path):
        return super().readlink(path).replace(self._device, DEVICE)


def windows(folder, transcript=None):
    return HostSource(World(folder), transcript=transcript)


def distro(folder):
    distro_source._LATE_NS = FOREVER  # a busy machine may keep this process waiting
    return DistroSource(files=_Files(folder))


def _work(world, user, seconds):
    start, end = user.packet()
    world.emit(start)
    time.sleep(seconds)
    world.emit(end)


def _job(world, intruder):
    me = etw.User(0x200, 2302, Path("/proc/self/comm").read_text().strip(), etw.OUR_VM)
    with (world.folder / "dxg").open():
        world.emit(me.objects("start"))
        _work(world, me, 0.2)
        if intruder:
            world.emit((other := etw.User(0x300, 808, None)).objects("start"))
            _work(world, other, 0)
        _work(world, me, 0.2)
        world.emit(me.objects("stop"))


if __name__ == "__main__":
    _job(World(sys.argv[1]), "intruder" in sys.argv)
