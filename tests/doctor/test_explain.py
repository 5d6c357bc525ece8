"""Pasted errors. These lines are synthetic, around the tools' own words."""

import textwrap

import pytest

from gpuwitness.doctor.explain import explain
from tests.doctor.machines import advice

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
    "5.10.16.3-microsoft-standard-WSL2": "wsl --update",
    "5.10.16.3": "wsl --update",
}


@pytest.mark.parametrize(("error", "words"), ERRORS.items())
def test_an_error_gets_its_fix_even_when_wrapped(error, words):
    wrapped = textwrap.fill(error, 24, break_long_words=False, break_on_hyphens=False)
    for text in (error, wrapped):
        (found,) = explain(text).findings
        assert words in advice(found)


def test_ldconfigs_warning_is_harmless():
    diagnosis = explain("/sbin/ldconfig.real: /usr/lib/wsl/lib/libcuda.so.1 is not a symbolic link")
    assert [each.status for each in diagnosis.findings] == ["note"]


@pytest.mark.parametrize(
    "text",
    [
        "========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors",
        "bash: ./arm-program: cannot execute binary file: Exec format error",
        "Linux node 5.4.0-150-generic\nKernel version: 5.4.0",
    ],
)
def test_other_text_gets_no_advice(text):
    assert explain(text).findings == []


def test_a_number_too_long_for_a_pid_is_none():
    table = f"NVIDIA-SMI 550.1  Driver Version: 552.22\n|  0  N/A  N/A  {'9' * 5000}  C  /python  N/A  |"
    assert any("0 processes" in each.message for each in explain(table).findings)
