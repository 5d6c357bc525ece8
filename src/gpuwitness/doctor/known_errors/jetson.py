"""Errors of a Jetson's driver libraries. Source: users' reports in Jetson projects."""

from gpuwitness.doctor.findings import Fix
from gpuwitness.doctor.symptoms import Symptom

ERRORS = (
    Symptom(
        "cuda",
        ["NvRmMemInitNvmap failed with Permission denied"],
        "This user may not open /dev/nvmap, through which a Jetson's programs get GPU memory.",
        Fix("Join its group and log in again, also inside a container:", ("sudo usermod -aG video $USER",)),
    ),
    Symptom(
        "cuda",
        ["NvRmMemInitNvmap failed with No such file or directory"],
        "There is no /dev/nvmap, through which a Jetson's programs get GPU memory.",
        Fix(
            "Start a container with --runtime nvidia and NVIDIA_VISIBLE_DEVICES=all. On the board itself, "
            "look for nvmap errors in the kernel log (dmesg)."
        ),
    ),
)
