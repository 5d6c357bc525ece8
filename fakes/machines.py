"""Synthetic machines, in place of the doctor's thin layer."""

import errno
import fnmatch
import os
import subprocess

import pytest

from fakes import paths
from gpuwitness.doctor import fixes
from gpuwitness.doctor.checks import diagnose
from gpuwitness.doctor.gather import gather
from gpuwitness.doctor.readings import Survey
from gpuwitness.doctor.system import System
from gpuwitness.evidence.coverage import Coverage
from gpuwitness.evidence.machine import Gpu

SAMPLES = paths.SAMPLES
DENIED = OSError(errno.EACCES, "Permission denied")
GPU = Gpu("GPU-0", "Synthetic GPU", 0, driver="580.178.04")
KINDS = ("trace", "census", "samples")
SEEING = Survey(True, (GPU,), tuple(Coverage(GPU.uuid, kind) for kind in KINDS))


def sample(name):
    if not (path := SAMPLES / name).exists():
        pytest.skip(f"other people's samples are not in the repository, and {path} is absent")
    return path.read_text(encoding="utf-8")


class Machine(System):
    """A program's answer is its output, a tuple of status, output and errors, or an exception."""

    def __init__(self, release, files, programs):
        super().__init__()
        self.release, self.files, self.programs, self.variables = release, files, programs, {}

    def kernel(self):
        return self.release

    def variable(self, name):
        return self.variables.get(name)

    def read(self, path):
        return _bytes(self.files.get(path, OSError(errno.ENOENT, "No such file or directory")))

    check_access = read

    def glob(self, pattern):
        return fnmatch.filter(self.files, pattern)

    def which(self, program):
        return program if any(line.split()[0] == program for line in self.programs) else None

    def run(self, command):
        line = " ".join([os.path.basename(command[0]), *command[1:]])
        if "gpuwitness.doctor.probes" in command:
            line = command[-1]
        answer = next(answer for start, answer in self.programs.items() if line.startswith(start))
        status, output, errors = answer if isinstance(answer, tuple) else (0, answer, "")
        return subprocess.CompletedProcess(command, status, _bytes(output), _bytes(errors))

    def readings(self, survey=SEEING):
        return gather(self, lambda: survey)

    def findings(self, survey=SEEING):
        return diagnose(self.readings(survey)).findings

    def finding(self, check, survey=SEEING):
        (found,) = (each for each in self.findings(survey) if each.check == check)
        return found


def _bytes(answer):
    if isinstance(answer, Exception):
        raise answer
    return answer.encode() if isinstance(answer, str) else answer


def advice(finding):
    return " ".join([finding.remedy or "", *finding.commands])


def smi_table(tool, driver, *rows):
    return "\n".join([f"| NVIDIA-SMI {tool}    Driver Version: {driver}    CUDA Version: 13.0  |", *rows, ""])


def wsl_version(kernel="6.6.87.2-1", windows="10.0.26100.4061"):
    values = ["2.5.7.0", kernel, "1.0.66", "1.2.6074", "1.611.1-81528511", "10.0.26100.1-ge", windows]
    return "".join(f"label: {value}\r\n" for value in values).encode("utf-16-le")


def query(key):
    return f"reg.exe query {key}"


def linux():
    return Machine(
        "6.8.0-45-generic",
        {"/dev/nvidia-uvm-tools": "", "/proc/mounts": "proc /proc proc rw 0 0\n"},
        {
            "nvidia-smi": smi_table(GPU.driver, GPU.driver),
            "libcuda": "/usr/lib/x86_64-linux-gnu/libcuda.so.580.178.04\n",
            "borrowing": "allowed\n",
        },
    )


def wsl():
    return Machine(
        "6.6.87.2-microsoft-standard-WSL2",
        {
            "/dev/dxg": "",
            "/usr/lib/wsl/lib/libcuda.so.1": "",
            "/etc/ld.so.conf.d/ld.wsl.conf": "/usr/lib/wsl/lib\n",
            "/proc/sys/fs/binfmt_misc/WSLInterop-late": "enabled\ninterpreter /init\n",
            "/home/ada/nsys config.ini": "CuptiUseRawGpuTimestamps=false\n",
        },
        {
            "nvidia-smi": smi_table("590.57", "591.86"),
            "libcuda": "/usr/lib/wsl/drivers/nv.inf_amd64/libcuda.so.1.1\n/usr/lib/wsl/lib/libcuda.so.1\n",
            "adapters": "14 engines and 0 timeout resets\n",
            "wsl.exe --version": wsl_version(),
            "wsl.exe --list": "  NAME  STATE  VERSION\r\n* Ubuntu  Running  2\r\n".encode("utf-16-le"),
            query(fixes.GRAPHICS_KEY): "\r\nHKEY\r\n    HwSchMode    REG_DWORD    0x2\r\n",
            query(fixes.DEBUGGER_KEY): "\r\nHKEY\r\n    EnableInterface    REG_DWORD    0x1\r\n",
            query(fixes.PROFILER_KEY): "\r\nHKEY\r\n    RmProfilingAdminOnly    REG_DWORD    0x0\r\n",
            query(fixes.OTHER_PROFILER_KEY): (1, "", "ERROR: no such key"),
            "powershell.exe": "",
            "nsys -z": "/home/ada/nsys config.ini\n",
        },
    )
