"""Errors with which CUDA fails to start, or to load a program's kernels, in the order of their numbers.

Sources: driver_types.h and cuda.h, the runtime's cudaGetErrorString, and NVIDIA's CUDA Compatibility guide.
PyTorch and others reword some of them, and those words are here too.
"""

from gpuwitness.doctor import fixes
from gpuwitness.doctor.findings import Fix
from gpuwitness.doctor.symptoms import Symptom
from gpuwitness.sources.nvidia.refusals import CHECK_KERNEL_LOG, INSTALL_DRIVER


def _at_start(number: int) -> list[str]:
    """As programs print an error's number when their first CUDA call fails."""
    return [
        f"cudaGetDeviceCount returned {number}",
        f"already set an error? Error {number}",
        f"cuInit returned {number}",
        f"cuInit failed: {number}",
        f"cuInit: UNKNOWN ERROR ({number})",
        f"[{number}] Call to cuInit",
    ]


def _numbered(number: int) -> list[str]:
    """As programs print an error's number after any call."""
    return [f"CUDA error {number}", *_at_start(number)]


def _from_cuda(text: str) -> list[str]:
    """For words that are too common alone."""
    return [f"CUDA error: {text}", f"CUDA: {text}", f"(error code {text})", f"cuInit failed: {text}"]


_UPDATE_DRIVER = Fix(
    "Update the driver (under WSL2, on Windows), or use a build for an older CUDA. CUDA 13 needs driver 580, "
    "CUDA 12 needs 525, and CUDA 11 needs 450."
)
_REMOVE_COMPAT = Fix(
    "If the driver was just upgraded, reboot. Otherwise take /usr/local/cuda/compat out of LD_LIBRARY_PATH "
    "and /etc/ld.so.conf.d, or remove the cuda-compat package, so that the host's libcuda.so.1 is loaded."
)

ERRORS = (
    Symptom(
        "cuda_library",
        [
            "libcuda.so.1: cannot open shared object file",
            "libcuda.so: cannot open shared object file",
            "Cannot load libcuda.so.1",
            "Found no NVIDIA driver on your system",
            *_at_start(303),
        ],
        "The driver's CUDA library cannot be loaded. It comes with the driver, not with the toolkit or a "
        "wheel.",
        Fix(
            f"{INSTALL_DRIVER} If `nvidia-smi` works there, this shows what programs load:",
            ("gpuwitness doctor",),
        ),
        explained_by=("container",),
    ),
    Symptom(
        "cuda",
        _at_start(2),
        "CUDA ran out of memory while it started. A limit on address space does that, and so does "
        "AddressSanitizer.",
        Fix("Lift `ulimit -v`. Under AddressSanitizer, set ASAN_OPTIONS=protect_shadow_gap=0."),
    ),
    Symptom(
        "cuda",
        [
            "cudaErrorInitializationError",
            "CUDA_ERROR_NOT_INITIALIZED",
            "CUDA driver initialization failed",
            *_from_cuda("initialization error"),
            *_numbered(3),
        ],
        "CUDA did not start in this process. Either it was forked from one that had used CUDA, it called the "
        "driver before cuInit, or the driver is not in order.",
        Fix(
            "Start workers with `spawn`, or before any CUDA call. To check the driver:",
            ("gpuwitness doctor",),
        ),
        explained_by=("kernel_module", "nvidia_smi"),
    ),
    Symptom(
        "cuda_library",
        ["CUDA driver is a stub library", "cudaErrorStubLibrary", "CUDA_ERROR_STUB_LIBRARY", *_numbered(34)],
        "The toolkit's stub of libcuda was loaded, in place of the driver's library.",
        fixes.REMOVE_STUB,
    ),
    Symptom(
        "cuda",
        [
            "CUDA driver version is insufficient for CUDA runtime version",
            "cudaErrorInsufficientDriver",
            "The NVIDIA driver on your system is too old",
            *_numbered(35),
        ],
        "The driver is older than the program's CUDA runtime needs. CUDA says the same where it finds no "
        "driver at all, as in a container that was started without --gpus.",
        _UPDATE_DRIVER,
        explained_by=("container", "cuda_library"),
    ),
    Symptom(
        "cuda",
        [
            "API call is not supported in the installed CUDA driver",
            "cudaErrorCallRequiresNewerDriver",
            *_numbered(36),
        ],
        "The program uses a CUDA call that is newer than the driver.",
        Fix("Update the driver until `nvidia-smi` shows at least the program's CUDA version."),
    ),
    Symptom(
        "cuda",
        [
            "CUDA-capable device(s) is/are busy or unavailable",
            "all CUDA-capable devices are busy or unavailable",
            "cudaErrorDevicesUnavailable",
            "CUDA_ERROR_DEVICE_UNAVAILABLE",
            *_numbered(46),
        ],
        "The GPU takes no new context. Its compute mode is Exclusive_Process and another process has it, or "
        "the mode is Prohibited, or its memory is full.",
        Fix(
            "See who uses it, and wait or choose another GPU. The second command lets processes share it.",
            ("nvidia-smi", "sudo nvidia-smi --compute-mode=DEFAULT"),
        ),
    ),
    Symptom(
        "cuda_library",
        [
            "no CUDA-capable device is detected",
            "cudaErrorNoDevice",
            "CUDA_ERROR_NO_DEVICE",
            "No CUDA GPUs are available",
            *_numbered(100),
        ],
        "CUDA found no GPU. If nvidia-smi finds none either, this job or container was given none. If it "
        "finds one, CUDA_VISIBLE_DEVICES hides it or the wrong libcuda.so.1 is loaded: under WSL2, a Linux "
        "driver's.",
        Fix(
            "Check that CUDA_VISIBLE_DEVICES is unset or names a GPU that exists. For the other causes:",
            ("gpuwitness doctor",),
        ),
        explained_by=("kernel_module", "nvidia_smi", "container"),
    ),
    Symptom(
        "cuda",
        ["invalid device ordinal", "cudaErrorInvalidDevice", "CUDA_ERROR_INVALID_DEVICE", *_numbered(101)],
        "The program asked for a GPU that it does not have. CUDA numbers the visible GPUs from 0, whatever "
        "CUDA_VISIBLE_DEVICES calls them.",
        Fix(
            "Use a lower index, or no more ranks than GPUs. If counting the devices already fails, check "
            "that CUDA_VISIBLE_DEVICES names none twice, and that this lists all of them:",
            ("nvidia-smi -L",),
        ),
    ),
    Symptom(
        "cuda",
        [
            "device doesn't have valid Grid license",
            "cudaErrorDeviceNotLicensed",
            "CUDA_ERROR_DEVICE_NOT_LICENSED",
            *_numbered(102),
        ],
        "This virtual GPU has no licence.",
        Fix("Check that nvidia-gridd runs and reaches the licence server. `nvidia-smi -q` shows the state."),
    ),
    Symptom(
        "cuda",
        ["cudaErrorSoftwareValidityNotEstablished", *_from_cuda("integrity checks failed"), *_numbered(103)],
        "The CUDA runtime could not verify itself or the driver.",
        Fix("Reinstall both, and remove any LD_PRELOAD library that intercepts CUDA."),
    ),
    Symptom(
        "cuda",
        [
            "no kernel image is available for execution",
            "cudaErrorNoKernelImageForDevice",
            "CUDA_ERROR_NO_BINARY_FOR_GPU",
            "is not compatible with the current PyTorch installation",
            "The following list shows the CCs this version of PyTorch was built for",
            "PyTorch no longer supports this GPU",
            *_numbered(209),
        ],
        "The program or one of its libraries was not compiled for this GPU's architecture.",
        Fix(
            "Install a build that includes it, or compile for it (nvcc -arch=native, TORCH_CUDA_ARCH_LIST). "
            "This shows the architecture:",
            ("nvidia-smi --query-gpu=name,compute_cap --format=csv",),
        ),
    ),
    Symptom(
        "cuda",
        [
            "uncorrectable ECC error encountered",
            "cudaErrorECCUncorrectable",
            "CUDA_ERROR_ECC_UNCORRECTABLE",
            *_numbered(214),
        ],
        "The GPU's memory has an error that ECC could not correct.",
        fixes.RESET_GPU,
    ),
    Symptom(
        "cuda_library",
        [
            "PTX JIT compiler library not found",
            "cudaErrorJitCompilerNotFound",
            "CUDA_ERROR_JIT_COMPILER_NOT_FOUND",
            *_numbered(221),
        ],
        "The driver's libnvidia-ptxjitcompiler.so cannot be loaded, and the program has only PTX for this "
        "GPU.",
        Fix("Reinstall the driver. Where its libraries are copied or mounted by hand, add this one."),
    ),
    Symptom(
        "cuda",
        [
            "the provided PTX was compiled with an unsupported toolchain",
            "cudaErrorUnsupportedPtxVersion",
            "CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
            *_numbered(222),
        ],
        "The program's PTX comes from a newer toolkit than the driver can compile.",
        Fix(
            "Update the driver, or compile machine code for this GPU (nvcc -arch=native), or use an older "
            "toolkit."
        ),
    ),
    Symptom(
        "cuda",
        [
            "PTX JIT compilation was disabled",
            "cudaErrorJitCompilationDisabled",
            "CUDA_ERROR_JIT_COMPILATION_DISABLED",
            *_numbered(223),
        ],
        "The program has only PTX for this GPU, and compiling it at run time is turned off.",
        Fix("Unset CUDA_DISABLE_PTX_JIT, or compile machine code for this GPU."),
    ),
    Symptom(
        "cuda",
        [
            "OS call failed or operation not supported on this OS",
            "cudaErrorOperatingSystem",
            "CUDA_ERROR_OPERATING_SYSTEM",
            *_numbered(304),
        ],
        "A system call of CUDA's failed, often because a sandbox, seccomp or AppArmor denied it.",
        Fix("Find the call, and allow it:", ("strace -f -e status=failed JOB",)),
    ),
    Symptom(
        "cuda_library",
        _at_start(500),
        "libcuda.so.1 cannot find another part of the driver. Under WSL2 that happens in containers, when "
        "the container toolkit is older than the Windows driver.",
        Fix("Update Docker Desktop or nvidia-container-toolkit, and keep driver libraries out of the image."),
    ),
    Symptom(
        "kernel_timeout",
        [
            "the launch timed out and was terminated",
            "cudaErrorLaunchTimeout",
            "CUDA_ERROR_LAUNCH_TIMEOUT",
            *_numbered(702),
        ],
        "A watchdog ended a long kernel. Windows allows 2 s, also under WSL2, and a sanitizer makes kernels "
        "much slower. On Linux only a GPU that drives a display has such a limit.",
        fixes.RAISE_TIMEOUT,
    ),
    Symptom(
        "cuda",
        [
            "cudaErrorNotSupported",
            "CUDA_ERROR_NOT_SUPPORTED",
            *_from_cuda("operation not supported"),
            *_numbered(801),
        ],
        "The program uses a CUDA feature that this GPU or platform lacks. Virtual GPUs and WSL2 lack "
        "several, such as some of Unified Memory, IPC and memory pools.",
        Fix(
            "Turn that feature off in the program; with PyTorch, try without PYTORCH_CUDA_ALLOC_CONF. On a "
            "virtual GPU, check that its profile and licence include CUDA."
        ),
    ),
    Symptom(
        "cuda",
        [
            "system not yet initialized",
            "cudaErrorSystemNotReady",
            "CUDA_ERROR_SYSTEM_NOT_READY",
            *_numbered(802),
        ],
        "The GPUs wait for Fabric Manager to set up their NVSwitches, as on HGX and DGX machines.",
        Fix(
            "On the host, install nvidia-fabricmanager in exactly the driver's version, and start it:",
            ("sudo systemctl enable --now nvidia-fabricmanager",),
        ),
    ),
    Symptom(
        "cuda_library",
        [
            "system has unsupported display driver / cuda driver combination",
            "cudaErrorSystemDriverMismatch",
            "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH",
            *_numbered(803),
        ],
        "libcuda.so.1 does not fit the loaded kernel module. It is from a driver upgrade, or from a "
        "cuda-compat package that is older than the host's driver.",
        _REMOVE_COMPAT,
    ),
    Symptom(
        "cuda_library",
        [
            "forward compatibility was attempted on non supported HW",
            "cudaErrorCompatNotSupportedOnDevice",
            "CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE",
            *_numbered(804),
        ],
        "libcuda.so.1 is newer than the loaded kernel module, which data-centre GPUs allow and this one does "
        "not. It is from a driver upgrade, or from an image's cuda-compat package.",
        Fix(f"{_REMOVE_COMPAT.remedy} A newer driver on the host also helps."),
    ),
    Symptom(
        "cuda",
        [
            "MPS client failed to connect",
            "the remote procedural call between the MPS server and the MPS client failed",
            "MPS server is not ready",
            "cudaErrorMpsConnectionFailed",
            "cudaErrorMpsRpcFailure",
            "cudaErrorMpsServerNotReady",
            "CUDA_ERROR_MPS_CONNECTION_FAILED",
            "CUDA_ERROR_MPS_RPC_FAILURE",
            "CUDA_ERROR_MPS_SERVER_NOT_READY",
            *_numbered(805),
            *_numbered(806),
            *_numbered(807),
        ],
        "The MPS server cannot be reached, or is recovering from a fault.",
        Fix(
            "Read control.log and server.log in /var/log/nvidia-mps. The job needs the daemon's "
            "CUDA_MPS_PIPE_DIRECTORY, and in a container --ipc=host."
        ),
    ),
    Symptom(
        "cuda",
        [
            "the hardware resources required to create MPS client have been exhausted",
            "the hardware resources required to support device connections have been exhausted",
            "cudaErrorMpsMaxClientsReached",
            "cudaErrorMpsMaxConnectionsReached",
            "CUDA_ERROR_MPS_MAX_CLIENTS_REACHED",
            "CUDA_ERROR_MPS_MAX_CONNECTIONS_REACHED",
            *_numbered(808),
            *_numbered(809),
        ],
        "The MPS server has no room for another client.",
        Fix("Run fewer processes on this GPU, or lower CUDA_DEVICE_MAX_CONNECTIONS."),
    ),
    Symptom(
        "cuda",
        [
            "cudaErrorUnknown",
            "CUDA_ERROR_UNKNOWN",
            "CUDA unknown error",
            *_from_cuda("unknown error"),
            *_numbered(999),
        ],
        "The driver failed without giving a cause. When CUDA starts, the usual one is that nvidia_uvm is not "
        "loaded, or did not survive a suspend.",
        Fix(
            f"{CHECK_KERNEL_LOG} On Linux, end all CUDA programs and reload that module on the host, or "
            "reboot.",
            ("sudo modprobe -r nvidia_uvm", "sudo nvidia-modprobe -u -c 0"),
        ),
        explained_by=("kernel_module", "cuda", "cuda_library"),
    ),
    Symptom(
        "cuda_library",
        [
            f"lib{name}.so ... cannot open shared object file"
            for name in ("cudart", "cublas", "cublasLt", "cudnn", "nvrtc")
        ],
        "A CUDA library cannot be loaded in the version that the program was built for.",
        Fix(
            "Install the version in the file's name, and add its folder to LD_LIBRARY_PATH. The driver has "
            "none of them."
        ),
    ),
)
