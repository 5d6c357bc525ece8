"""Errors of NVML, and of nvidia-smi, which is built on it.

Sources: nvml.h, the error strings of NVIDIA's Python binding, and the container toolkit's troubleshooting
guide.
"""

from gpuwitness.doctor import fixes
from gpuwitness.doctor.findings import Fix
from gpuwitness.doctor.symptoms import Symptom
from gpuwitness.sources.nvidia.refusals import CHECK_KERNEL_LOG, INSTALL_DRIVER


def _from_nvml(text: str) -> list[str]:
    """For words that are too common alone: as nvidia-smi, the container toolkit and Python print them."""
    return [f"NVML: {text}", f"nvml error: {text}", f"NVMLError: {text}"]


def _named(name: str) -> list[str]:
    """An error's name as C, Go and Python print it."""
    return [f"NVML_ERROR_{name}", f"NVML: ERROR_{name}", f"NVMLError_{name.replace('_', '')}"]


ERRORS = (
    Symptom(
        "nvidia_smi",
        [
            "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver",
            *_from_nvml("Driver Not Loaded"),
            *_named("DRIVER_NOT_LOADED"),
        ],
        "NVML found no driver. On Linux the kernel module is not loaded, often after a kernel upgrade: "
        "`sudo modprobe nvidia` loads it or says why not. WSL1 has no GPU: `wsl --set-version NAME 2`.",
        Fix(
            "On Linux, reinstall the driver for the running kernel. Under WSL2, update the driver on "
            "Windows, and then WSL from a Windows terminal:",
            fixes.UPDATE_WSL.commands,
        ),
        explained_by=("kernel_module",),
    ),
    Symptom(
        "nvidia_smi",
        [
            "Driver/library version mismatch",
            "NVML/RM version mismatch",
            *_named("LIB_RM_VERSION_MISMATCH"),
        ],
        "The driver's libraries were upgraded, and the old kernel module is still loaded.",
        fixes.LOAD_NEW_MODULE,
        explained_by=("kernel_module",),
    ),
    Symptom(
        "nvidia_smi",
        ["GPU access blocked by the operating system", *_named("OPERATING_SYSTEM")],
        "The system denies access to the GPU. On Linux a cgroup does that. Under WSL2 it was seen in "
        "containers, and with data-centre cards, which like TCC mode are not supported.",
        Fix(
            f"On Linux, request a GPU from the scheduler or container runtime. {fixes.USE_WDDM.remedy}",
            fixes.USE_WDDM.commands,
        ),
    ),
    Symptom(
        "nvidia_smi",
        [*_from_nvml("Insufficient Permissions"), *_named("NO_PERMISSION")],
        "This user may not open /dev/nvidia*, or asked for something that only root may do.",
        Fix(
            "Join the group that owns those files, often `video`, and log in again. Under SELinux, start a "
            "container with --security-opt label=disable, which lifts its confinement."
        ),
    ),
    Symptom(
        "nvidia_smi",
        [
            "GPU is lost",
            "has fallen off the bus",
            "Unable to determine the device handle",
            *_named("GPU_IS_LOST"),
        ],
        "The driver has lost contact with a GPU.",
        Fix(f"{CHECK_KERNEL_LOG} It needs a reset or a reboot."),
        explained_by=("kernel_module",),
    ),
    Symptom(
        "nvidia_smi",
        ["GPU requires reset", "GPU requires restart", *_named("RESET_REQUIRED")],
        "The GPU cannot be used until it is reset.",
        fixes.RESET_GPU,
    ),
    Symptom(
        "nvidia_smi",
        ["Insufficient External Power", *_named("INSUFFICIENT_POWER")],
        "The GPU's extra power is not connected.",
        fixes.CONNECT_POWER,
    ),
    Symptom(
        "nvidia_smi",
        ["Interrupt Request Issue", *_named("IRQ_ISSUE")],
        "The driver does not receive the GPU's interrupts.",
        Fix(f"{CHECK_KERNEL_LOG} Reboot; if the error stays, update the BIOS or the hypervisor."),
    ),
    Symptom(
        "nvidia_smi",
        ["infoROM is corrupted", "Corrupted infoROM", *_named("CORRUPTED_INFOROM")],
        "The infoROM, where the card keeps its settings and error counts, is damaged. CUDA may still work.",
        Fix("Ask the card's vendor. No public tool repairs it."),
        status="limited",
    ),
    Symptom(
        "nvidia_smi",
        ["No devices were found", *_named("GPU_NOT_FOUND")],
        "The driver is loaded and offers no GPU. Either it could not start the card, or this job or "
        "container was given none.",
        Fix(
            "Request a GPU from the scheduler (Slurm: --gres=gpu:1) or the container runtime (--gpus all). "
            "On the host itself, the kernel log has the cause:",
            ("sudo dmesg | grep NVRM | gpuwitness doctor --explain -",),
        ),
        explained_by=("kernel_module", "nvidia_smi"),
    ),
    Symptom(
        "nvidia_smi",
        [
            "nvidia-smi: command not found",
            "nvidia-smi: not found",
            "Command 'nvidia-smi' not found",
            "command not found: nvidia-smi",
            '"nvidia-smi": executable file not found',
            "No such file or directory: 'nvidia-smi'",
        ],
        "nvidia-smi is not on the PATH. Under WSL2 it is in /usr/lib/wsl/lib, which is not on root's PATH. "
        "A Jetson has none before JetPack 6.",
        Fix(f"Elsewhere: {INSTALL_DRIVER}"),
    ),
    Symptom(
        "nvidia_smi",
        [
            "couldn't find libnvidia-ml.so",
            "NVML Shared Library Not Found",
            "could not load NVML library",
            *_named("LIBRARY_NOT_FOUND"),
        ],
        "libnvidia-ml.so.1 cannot be loaded. It comes with the driver, not with the CUDA toolkit.",
        Fix(f"{INSTALL_DRIVER} In Kubernetes, the pod needs the nvidia runtime class."),
    ),
    Symptom(
        "nvidia_smi",
        [
            *_from_nvml("Function Not Found"),
            *_named("FUNCTION_NOT_FOUND"),
            "libnvidia-ml.so.1: undefined symbol",
        ],
        "The program calls an NVML function that this driver is too old to have.",
        Fix("Update the driver, or use an older release of the program or of nvidia-ml-py."),
    ),
    Symptom(
        "nvidia_smi",
        _named("NOT_SUPPORTED"),
        "This GPU or platform does not offer a value that the program asked NVML for. The GPU itself is "
        "fine.",
        Fix("Update the program, or turn its GPU monitoring off."),
        status="limited",
    ),
    Symptom(
        "nvidia_smi",
        _named("UNINITIALIZED"),
        "The program called NVML before nvmlInit, or after that failed.",
        Fix("Call nvmlInit first, and check its result. `nvidia-smi` shows whether it can succeed."),
        explained_by=("nvidia_smi",),
    ),
    Symptom(
        "nvidia_smi",
        ["Failed to initialize NVML: Unknown Error", "Failed to initialize NVML: ERROR_UNKNOWN"],
        "NVML cannot open the GPU. A container loses its GPUs in this way when it is updated, or its host "
        "runs `systemctl daemon-reload`.",
        Fix(
            "Restart the container, and request GPUs through CDI (--device nvidia.com/gpu=all) to keep them. "
            "If it never worked, set no-cgroups = false in /etc/nvidia-container-runtime/config.toml, unless "
            f"Docker is rootless. Outside a container: {CHECK_KERNEL_LOG}"
        ),
    ),
    Symptom(
        "nvidia_smi",
        ["Failed to initialize NVML", "Can't initialize NVML", "nvmlInit failed"],
        "NVML did not start.",
        fixes.RUN_DOCTOR,
        explained_by=("kernel_module", "nvidia_smi"),
    ),
)
