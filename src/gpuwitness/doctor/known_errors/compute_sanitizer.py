"""compute-sanitizer's failures to start. Sources: its messages and --help, and users' reports from WSL2."""

from gpuwitness.doctor import fixes
from gpuwitness.doctor.findings import Fix
from gpuwitness.doctor.symptoms import Symptom

ERRORS = (
    Symptom(
        "debugger",
        ["Failed to initialize WDDM debugger interface", "EnableDebuggerInterface.bat"],
        "Windows has the GPU's debugger interface turned off. The program runs unchecked, so its normal "
        "output proves nothing.",
        fixes.ENABLE_DEBUGGER,
    ),
    Symptom(
        "debugger",
        ["Failed to initialize mobile debugger interface"],
        "This user may not open the Jetson's debugging devices, so the program runs unchecked.",
        Fix("Run it as root, or join the group that owns those nodes in /dev, usually `debug`."),
    ),
    Symptom(
        "wsl_kernel",
        ["Error: Device not supported", "Device not supported. Please refer to"],
        "The sanitizer could not attach, and the program ran unchecked. Under WSL2, with the debugger "
        "interface on, an old kernel does this. Elsewhere the sanitizer is too old or too new for this GPU.",
        Fix(
            f"Use the sanitizer of a toolkit that supports the GPU. Under WSL2: {fixes.UPDATE_WSL.remedy}",
            fixes.UPDATE_WSL.commands,
        ),
        explained_by=("debugger",),
    ),
    Symptom(
        "sanitizer",
        ["Unable to find injection library"],
        "The sanitizer's libraries are not beside it, as in some distributions' and pip's packages.",
        Fix(
            "Find libsanitizer-collection.so, and give its folder:",
            ("compute-sanitizer --injection-path FOLDER JOB",),
        ),
    ),
    Symptom(
        "sanitizer",
        ["Detected an unsupported driver version. Please update your CUDA installation"],
        "The driver is too old for this sanitizer.",
        Fix("Update the driver, or use the sanitizer of the CUDA version that `nvidia-smi` shows."),
    ),
    Symptom(
        "sanitizer",
        ["CUDA initialized before the Sanitizer"],
        "CUDA had started before the sanitizer could attach, so the program runs unchecked.",
        Fix("Look for CUDA calls in preloaded libraries and static constructors, and make them later."),
    ),
    Symptom(
        "sanitizer",
        ["Target application doesn't exist or is not a valid executable"],
        "The sanitizer cannot find or execute the program.",
        fixes.NAME_PROGRAM,
    ),
    Symptom(
        "sanitizer",
        ["No attachable process found"],
        "The program made no CUDA call before the sanitizer stopped waiting, so nothing was checked.",
        Fix("Add --launch-timeout 0 to wait for ever, and --target-processes all to follow child processes."),
    ),
    Symptom(
        "sanitizer",
        ["Target application terminated before first instrumented"],
        "The program ended before the sanitizer saw a CUDA call, so nothing was checked.",
        Fix(
            "Check that it uses the GPU when run alone. Add --target-processes all if a child process does "
            "the work, and use the sanitizer of the CUDA version that `nvidia-smi` shows."
        ),
        explained_by=("sanitizer", "cuda", "cuda_library"),
    ),
)
