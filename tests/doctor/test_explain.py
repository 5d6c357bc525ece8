"""Pasted errors. These lines are synthetic, around the tools' own words."""

import json
import textwrap

import pytest

from fakes import paths
from fakes.machines import advice, linux, smi_table
from gpuwitness.doctor import formats, known_errors
from gpuwitness.doctor.explain import explain

ERRORS = {
    "Error: get_elf_image(0): Failed to read the ELF image handle 1 relocated 1": "wsl --update",
    "========= Error: Device not supported. Please refer to the documentation": "wsl --update",
    "Failed to suspend device for CUDA device 0, error=CUDBG_ERROR_INTERNAL(0xa).": "driver on Windows",
    "CUDA error: the launch timed out and was terminated": "TdrDelay",
    "==ERROR== ERR_NVGPUCTRPERM - The user does not have permission": "RestrictProfilingToAdminUsers=0",
    "failed with error CUPTI_ERROR_INSUFFICIENT_PRIVILEGES (35)": "Control Panel",
    "CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED (39)": "one at a time",
    "SKIPPED: a.sqlite does not contain CUDA kernel data.": "CuptiUseRawGpuTimestamps=false",
    "SKIPPED: a.sqlite does not contain CUDA Unified Memory CPU page faults data.": "gpuwitness report",
    "cuInit: CUDA_ERROR_NO_DEVICE: no CUDA-capable device is detected": "gpuwitness doctor",
    "Error 34: CUDA driver is a stub library": "stubs",
    "Failed to initialize NVML: GPU access blocked by the operating system": "WDDM",
    "Failed to initialize NVML: Driver/library version mismatch": "Reboot",
    "Failed to initialize NVML: Unknown Error": "Restart the container",
    "Failed to initialize NVML: Insufficient Permissions": "video",
    "Unable to determine the device handle for GPU0000:01:00.0: Unknown Error": "dmesg",
    "sudo: nvidia-smi: command not found": "--gpus all",
    "bash: /mnt/c/Windows/explorer.exe: cannot execute binary file: Exec format error": "[interop]",
    "Cannot load libcuda.so.1": "--gpus all",
    "An NVIDIA GPU may be present, but a CUDA-enabled jaxlib is not installed.": "jax[cuda12]",
    "gpu_device.cc:2256] Cannot dlopen some GPU libraries.": "tensorflow[and-cuda]",
    "cupti_error_manager.cc:137] cuptiGetTimestamp: error 999:": "libcupti",
    "crun: error executing hook `/usr/bin/nvidia-cdi-hook` (exit code: 1)": "cdi generate",
    "failed call to cuInit: UNKNOWN ERROR (34)": "stubs",
    "Error 804: forward compatibility was attempted on non supported HW": "cuda-compat",
    "modprobe: ERROR: could not insert 'nvidia': Key was rejected by service": "mokutil",
    "pynvml.NVMLError_LibraryNotFound: NVML Shared Library Not Found": "Install NVIDIA's driver",
    "RuntimeError: CUDA error: operation not supported": "virtual GPU",
    "Failed to allocate device vector A (error code unknown error)!": "nvidia_uvm",
    "NvRmMemInitNvmap failed with Permission denied 549: Memory Manager Not supported": "usermod -aG video",
    "NvRmMemInitNvmap failed with No such file or directory": "--runtime nvidia",
    "5.10.16.3-microsoft-standard-WSL2": "wsl --update",
    "5.10.16.3": "wsl --update",
}


@pytest.mark.parametrize(("error", "words"), ERRORS.items())
def test_an_error_gets_its_fix_even_when_wrapped(error, words):
    wrapped = textwrap.fill(error, 24, break_long_words=False, break_on_hyphens=False)
    for text in (error, wrapped):
        (found,) = explain(text).findings
        assert words in advice(found)


def test_an_orins_table_proves_nothing():
    table = "| NVIDIA-SMI 540.4.0  Driver Version: 540.4.0  CUDA Version: 12.6 |\n| 0  Orin (nvgpu)  N/A |"
    (found,) = explain(table).findings
    assert found.status == "limited" and "gpuwitness top" in advice(found)


def test_ldconfigs_warning_is_harmless():
    diagnosis = explain("/sbin/ldconfig.real: /usr/lib/wsl/lib/libcuda.so.1 is not a symbolic link")
    assert [each.status for each in diagnosis.findings] == ["note"]


@pytest.mark.parametrize(
    "text",
    [
        "========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors",
        "bash: ./arm-program: cannot execute binary file: Exec format error",
        "Linux node 5.4.0-150-generic\nKernel version: 5.4.0",
        "RuntimeError: CUDA error: invalid device function",
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
        "CUDA error 2: out of memory",
        "curl: (35) unknown error; system initialization error 802",
        "==PROF== Connected to process 7 (/app)\n==PROF== Disconnected from process 7",
        "0, 31, [N/A], [N/A]",
        "If you see CUPTI_ERROR_INSUFFICIENT_PRIVILEGES, refer to the manual",
    ],
)
def test_other_text_gets_no_advice(text):
    assert explain(text).findings == []


def test_a_number_too_long_for_a_pid_is_none():
    table = f"NVIDIA-SMI 550.1  Driver Version: 552.22\n|  0  N/A  N/A  {'9' * 5000}  C  /python  N/A  |"
    assert formats.smi(table).pids is None


PASTES = {
    "cuda-802": ("cuda", "enable --now nvidia-fabricmanager"),
    "cuda-busy": ("cuda", "--compute-mode=DEFAULT"),
    "cuda-insufficient": ("cuda", "Update the driver"),
    "cupti-invalid-device-full": ("profiler", "newer CUPTI"),
    "cupti-not-initialized": ("profiler", "Update the driver"),
    "docker-driver-error": ("container", "persistence mode"),
    "docker-load-library": ("container", "Docker Engine"),
    "docker-no-driver": ("container", "nvidia-ctk runtime configure"),
    "docker-wsl-no-adapters": ("container", "driver on Windows"),
    "dxg-dmesg": ("adapters", "None is needed"),
    "ncu-dcgm": ("ncu", "dcgmi profile --pause"),
    "ncu-unknown": ("ncu", "ncu of the CUDA version"),
    "nsys-nix": ("nsys", "/opt/nvidia/nsight-systems"),
    "sanitizer-injection": ("sanitizer", "--injection-path"),
    "smi-err": ("nvidia_smi", "remove any Linux driver"),
    "smi-no-devices": ("nvidia_smi", "dmesg"),
    "torch-no-driver": ("cuda_library", "--gpus all"),
    "torch-no-gpus": ("cuda_library", "CUDA_VISIBLE_DEVICES"),
}
FORMS = {
    "plain": str.encode,
    "log": lambda text: textwrap.indent(text, "2026-03-01T14:01:00.1Z [rank0]: ").encode(),
    "quoted": lambda text: textwrap.indent(text, "> ").encode(),
    "coloured": lambda text: text.replace(" ", "\x1b[0m \x1b[1;31m").encode(),
    "json": lambda text: json.dumps({"log": text}).encode(),
    "markdown": lambda text: text.replace("_", "\\_").replace(" ", "\xa0").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "code page": lambda text: f"Échec :\n{text}".encode("cp1252"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", PASTES)
def test_a_paste_gets_one_cause_and_its_fix(name, form):
    text = (paths.DATA / "errors" / f"{name}.txt").read_text()
    (found,) = explain(formats.decode(FORMS[form](text))).findings
    check, words = PASTES[name]
    assert (found.check, found.status) == (check, "note" if name == "dxg-dmesg" else "failed")
    assert words in advice(found)


def test_no_phrase_is_taken_for_another_error():
    for error in known_errors.ERRORS:
        for phrase in error.phrases:
            found = [each.message for each in known_errors.recognise(phrase.replace("...", "some words"))]
            assert found == [error.message], phrase


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("No devices were found\nNVRM: GPU 0000:01:00.0: RmInitAdapter failed!", "could not start the GPU"),
        ("nvidia-container-cli: initialization error: nvml error: driver not loaded: unknown", "no driver"),
        (
            "==ERROR== ERR_NVGPUCTRPERM - no permission\n==WARNING== No kernels were profiled.",
            "administrators",
        ),
        ("CUPTI initialization failed\nIf you see CUPTI_ERROR_INSUFFICIENT_PRIVILEGES", "without an exact"),
    ],
)
def test_only_the_most_exact_cause_is_given(text, words):
    (found,) = explain(text).findings
    assert words in found.message


def test_errors_that_do_not_explain_each_other_are_all_given():
    text = "cuInit returned 802\n========= Unable to find injection library libsanitizer-collection.so"
    assert [each.check for each in explain(text).findings] == ["cuda", "sanitizer"]


@pytest.mark.parametrize("prefix", ["", "Mar 01 14:01:00 node job[77]: ", "trainer-1  | ", "#8 0.412 "])
@pytest.mark.parametrize(
    ("row", "count"),
    [
        ("|  0  N/A  N/A  23  C  /python3.12  N/A  |", "1 process."),
        ("|  No running processes found  |", "0 processes."),
    ],
)
def test_a_table_in_a_log_keeps_its_processes(prefix, row, count):
    _, note = explain(textwrap.indent(smi_table("590.57", "591.86", row), prefix)).findings
    assert note.message.startswith(f"It lists {count}")


def test_a_table_without_its_process_list_gives_no_count():
    assert [each.check for each in explain(smi_table("590.57", "591.86")).findings] == ["windows_driver"]


@pytest.mark.parametrize(
    ("table", "status"),
    [
        (smi_table("580.1.2", "580.1.2").replace("13.0", "ERR!"), "failed"),
        (smi_table("580.1.2", "580.1.2").replace("13.0", "N/A"), "failed"),
        (smi_table("580.1.2", "580.1.2", "|ERR!  41C  P0  ERR! / 250W |  0MiB / 16MiB |"), "limited"),
    ],
)
def test_a_table_with_errors_is_not_ok_pasted_or_read_here(table, status):
    (found,) = explain(table).findings
    machine = linux()
    machine.programs["nvidia-smi"] = table
    assert found.status == status
    assert machine.finding("nvidia_smi") == found
