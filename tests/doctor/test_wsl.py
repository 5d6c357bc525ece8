"""A synthetic WSL2 machine, with one thing broken at a time."""

import ctypes
import errno
import struct

import pytest

from fakes import machines
from fakes.machines import GPU, advice, query, smi_table, wsl_version
from gpuwitness.doctor import fixes, probes
from gpuwitness.doctor.readings import Survey
from gpuwitness.evidence.coverage import Coverage, Unavailable
from gpuwitness.sources.nvidia.refusals import INSTALL_DRIVER
from gpuwitness.sources.system import Devices

NO_SUCH_KEY = (1, "", "エラー: 指定されたレジストリ キーまたは値が見つかりませんでした\r\n".encode("cp932"))


@pytest.fixture
def machine():
    return machines.wsl()


def break_interop(machine, error):
    machine.programs |= {line: error for line in machine.programs if ".exe" in line}


def test_a_sound_machine_is_told_only_what_wsl_cannot_do(machine):
    findings = machine.findings()
    assert {each.check for each in findings if each.status not in ("ok", "note")} == {
        "other_users",
        "selftest",
        "page_faults",
    }
    assert "WSL2 backend has never been run on real hardware" in findings[0].message


@pytest.mark.parametrize(
    ("release", "status"),
    [("5.10.16.3", "failed"), ("5.10.102.1", "unknown"), ("5.15.153.1", "ok"), ("6.1.21.2", "ok")],
)
def test_kernel(machine, release, status):
    machine.release = f"{release}-microsoft-standard-WSL2"
    found = machine.finding("wsl_kernel")
    assert found.status == status
    assert ("wsl --update" in found.commands) == (status != "ok")


def test_a_self_built_kernel_is_known_by_its_device(machine):
    machine.release = "6.9.0-mine"
    assert machine.readings().platform == "wsl2"


def test_wsl1_is_told_one_thing(machine):
    machine.release = "4.4.0-19041-Microsoft"
    (found,) = machine.findings()
    assert found.commands == ("wsl --set-version NAME 2",)


@pytest.mark.parametrize(
    ("program", "answer", "check", "status", "words"),
    [
        (query(fixes.DEBUGGER_KEY), NO_SUCH_KEY, "debugger", "limited", "/v EnableInterface"),
        (query(fixes.DEBUGGER_KEY), " EnableInterface REG_DWORD 0x0", "debugger", "limited", "/d 1"),
        (query(fixes.DEBUGGER_KEY), " EnableInterface REG_SZ 1", "debugger", "limited", "/t REG_DWORD"),
        (query(fixes.PROFILER_KEY), NO_SUCH_KEY, "profiler", "limited", "sudo does not help"),
        (query(fixes.GRAPHICS_KEY), "HKEY", "kernel_timeout", "note", "/v TdrDelay"),
        ("wsl.exe --version", (255, "Usage".encode("utf-16-le"), ""), "windows", "unknown", "wsl --update"),
        ("nvidia-smi", smi_table("525.78", "528.02"), "windows_driver", "limited", "driver on Windows"),
        ("nvidia-smi", smi_table("470.57", "471.41"), "windows_driver", "failed", "driver on Windows"),
        ("nvidia-smi", smi_table("590.57", "591.86", "|  0  T4  TCC  |"), "windows_driver", "failed", "WDDM"),
        ("nvidia-smi", (-11, "", ""), "nvidia_smi", "failed", "driver on Windows"),
        (
            "nvidia-smi",
            (9, "It couldn't communicate with the NVIDIA driver", ""),
            "nvidia_smi",
            "failed",
            "wsl",
        ),
        ("nvidia-smi", (1, "GPU access blocked by the operating system", ""), "nvidia_smi", "failed", "WDDM"),
        ("libcuda", "/usr/lib/x86_64-linux-gnu/libcuda.so.535", "cuda_library", "failed", "cuda-toolkit-*"),
        ("libcuda", "/usr/local/cuda/lib64/stubs/libcuda.so", "cuda_library", "failed", "stubs"),
        ("adapters", "\n", "adapters", "failed", "driver on Windows"),
        ("nsys -z", "/home/ada/absent.ini\n", "nsys", "limited", "CuptiUseRawGpuTimestamps=false"),
    ],
)
def test_a_fault_gets_its_fix(machine, program, answer, check, status, words):
    machine.programs[program] = answer
    found = machine.finding(check)
    assert found.status == status
    assert words in advice(found)


def test_profilers_need_a_newer_driver_on_windows_10(machine):
    machine.programs["nvidia-smi"] = smi_table("535.120", "537.58")
    assert machine.finding("windows_driver").status == "ok"
    machine.programs["wsl.exe --version"] = wsl_version(windows="10.0.19045.4412")
    assert "need 545" in machine.finding("windows_driver").message


def test_ssh(machine):
    machine.variables["SSH_CONNECTION"] = "192.0.2.1 50000 192.0.2.2 22"
    assert "local terminal" in advice(machine.finding("ssh"))


@pytest.mark.parametrize(
    ("wslconfig", "wsl_conf", "words"),
    [
        ("[wsl2]\r\nmemory=4GB\r\ngpuSupport = false # why\r\n", "", "gpuSupport=false"),
        ("[WSL2]\r\nsafemode=True\r\n", "", "safeMode=true"),
        ("", "[gpu]\nenabled=false\n", "under [gpu]"),
        ("", "\ufeff[automount]\nbad line\nldconfig=false\n", "ldconfig=false"),
        ("[wsl2]\n#gpuSupport=false\n", "[automount]\nenabled=false\n", "wsl --update"),
    ],
)
def test_missing_libraries_are_traced_to_the_setting(machine, wslconfig, wsl_conf, words):
    del machine.files["/usr/lib/wsl/lib/libcuda.so.1"]
    machine.programs["powershell.exe"], machine.files["/etc/wsl.conf"] = wslconfig, wsl_conf
    found = machine.finding("gpu_support")
    assert found.status == "failed"
    assert words in advice(found)
    assert "wsl --shutdown" in found.commands


def test_without_the_device_no_linux_driver_is_advised(machine):
    del machine.files["/dev/dxg"]
    survey = Survey(refusals=(Unavailable(None, "trace", "/dev/nvidiactl does not exist", INSTALL_DRIVER),))
    assert machine.finding("gpu", survey).remedy is None
    assert "wsl --update" in machine.finding("gpu_support", survey).commands


def test_a_trace_of_windows_needs_neither_samples_nor_shared_pids(machine):
    survey = Survey(False, (GPU,), (Coverage(GPU.uuid, "trace"), Coverage(GPU.uuid, "census")))
    statuses = {each.check: each.status for each in machine.findings(survey)}
    assert statuses["process_lists"] == "ok"
    assert "load_samples" not in statuses


def test_without_interop_the_registry_is_unknown_and_not_off(machine):
    break_interop(machine, OSError(errno.ENOEXEC, "Exec format error"))
    del machine.files["/proc/sys/fs/binfmt_misc/WSLInterop-late"]
    assert "wsl --update" in machine.finding("interop").commands
    assert machine.finding("debugger").status == machine.finding("profiler").status == "unknown"
    machine.files["/etc/wsl.conf"] = "[interop]\nenabled = false\n"
    assert "Remove enabled=false under [interop]" in advice(machine.finding("interop"))


def test_a_dead_interop_socket_is_not_a_missing_key(machine):
    break_interop(machine, (1, "", "<3>WSL (9) ERROR: UtilAcceptVsock:250: accept4 failed 110"))
    assert "accept4 failed" in machine.finding("interop").message
    assert machine.finding("debugger").status == "unknown"


def test_windows_programs_are_found_off_the_path(machine):
    machine.which = lambda program: None
    assert machine.finding("interop").status == "failed"
    machine.files["/mnt/c/Windows/System32/reg.exe"] = ""
    assert machine.finding("debugger").status == "ok"


def test_a_container_is_sent_to_the_distro(machine):
    machine.files = {"/dev/dxg": "", "/.dockerenv": ""}
    machine.programs = {"libcuda": "/usr/lib/x86_64-linux-gnu/libcuda.so.1", "adapters": "refused"}
    assert "gpuwitness run -- docker run" in advice(machine.finding("interop"))
    assert machine.finding("cuda_library").status == "ok"


class TwoAdapters(Devices):
    """Only the first answers a request for statistics."""

    def __init__(self):
        self.closed = []

    def open(self, path, flags=0):
        return 3

    def close(self, fd):
        pass

    def ioctl(self, fd, request, argument):
        assert len(argument) == request >> 16 & 0x3FFF
        if request == 0xC0104714:
            entries = struct.pack("<IQ8xIQ8x", 7, 100, 8, 200)
            ctypes.memmove(struct.unpack_from("<Q", argument, 8)[0], entries, len(entries))
            struct.pack_into("<I", argument, 0, 2)
        elif request == 0xC0044715:
            self.closed += struct.unpack("<I", argument)
        elif struct.unpack_from("<IQ", argument) == (0, 100):
            struct.pack_into("<5I", argument, 24, 3, 14, 0, 0, 2)
        else:
            raise PermissionError(errno.EPERM, "Operation not permitted")


def test_each_adapter_is_asked_for_statistics_and_closed():
    devices = TwoAdapters()
    answers = list(probes.adapters(devices))
    assert answers == ["14 engines and 2 timeout resets", "refused (Operation not permitted)"]
    assert devices.closed == [7, 8]


@pytest.mark.parametrize(
    ("usual", "other", "status"), [(None, 0, "ok"), (None, 1, "limited"), (0, 0, "ok"), (1, 0, "unknown")]
)
def test_the_profilers_setting_has_two_places(machine, usual, other, status):
    for key, value in ((fixes.PROFILER_KEY, usual), (fixes.OTHER_PROFILER_KEY, other)):
        answer = NO_SUCH_KEY if value is None else f" RmProfilingAdminOnly REG_DWORD 0x{value}"
        machine.programs[query(key)] = answer
    assert machine.finding("profiler").status == status
