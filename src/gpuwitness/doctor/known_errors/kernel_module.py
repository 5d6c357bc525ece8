"""Errors of NVIDIA's Linux kernel module, from dmesg and modprobe.

Sources: the source of the open kernel modules, and the GPU Operator's troubleshooting guide.
"""

from gpuwitness.doctor import fixes
from gpuwitness.doctor.findings import Fix
from gpuwitness.doctor.symptoms import Symptom

ERRORS = (
    Symptom(
        "kernel_module",
        ["modprobe: FATAL: Module nvidia not found"],
        "The driver's module was not built for the running kernel. That is common after a kernel upgrade.",
        Fix("Install this kernel's headers, reinstall the driver, and reboot. WSL2 needs no such module."),
    ),
    Symptom(
        "kernel_module",
        ["could not insert 'nvidia' ... Key was rejected", "insert 'nvidia' ... Required key not available"],
        "Secure Boot refuses the driver's module, because no enrolled key has signed it.",
        Fix("Install your distribution's signed driver, or enrol the module's key with `mokutil --import`."),
    ),
    Symptom(
        "kernel_module",
        ["The NVIDIA probe routine was not called"],
        "Another driver holds the GPU, usually nouveau or vfio-pci. `lspci -k` names it.",
        Fix("Blacklist it in /etc/modprobe.d, rebuild the initramfs, and reboot."),
    ),
    Symptom(
        "kernel_module",
        ["NVRM: API mismatch"],
        "The loaded kernel module and the driver's libraries are of different versions.",
        fixes.LOAD_NEW_MODULE,
    ),
    Symptom(
        "kernel_module",
        ["installed in this system requires use of the NVIDIA open"],
        "The proprietary kernel module does not support this GPU. Blackwell and later need the open one.",
        Fix("Install the driver's open variant, such as the package nvidia-open, and reboot."),
    ),
    Symptom(
        "kernel_module",
        ["installed in this system is not supported by open"],
        "The open kernel module does not support this GPU. It needs Turing or later.",
        Fix("Install the driver's proprietary variant, and reboot."),
    ),
    Symptom(
        "kernel_module",
        ["This PCI I/O region assigned to your NVIDIA device is invalid"],
        "The firmware gave the GPU no address range for one of its BARs.",
        Fix("Turn on Above 4G Decoding in the BIOS. In a VM, enlarge the 64-bit MMIO window."),
    ),
    Symptom(
        "kernel_module",
        ["GPU does not have the necessary power cables connected"],
        "The GPU's extra power is not connected.",
        fixes.CONNECT_POWER,
    ),
    Symptom(
        "kernel_module",
        ["RmInitAdapter failed"],
        "The module is loaded, but could not start the GPU.",
        Fix(
            "Look for a cause in the NVRM lines before this one. Turn the machine off and on again; if the "
            "error stays, try another driver branch, and check the card's slot and power."
        ),
        explained_by=("kernel_module",),
    ),
)
