"""Errors of Docker, Podman and the NVIDIA Container Toolkit.

Sources: the toolkit's guides, the source of the toolkit, libnvidia-container and Docker, and the answers in
their issue trackers.
"""

from gpuwitness.doctor import fixes
from gpuwitness.doctor.findings import Fix
from gpuwitness.doctor.symptoms import Symptom

_STAGES = ("initialization", "detection", "container", "device", "mount", "permission")
_INSTALL_TOOLKIT = Fix(
    "Install the package nvidia-container-toolkit on the host, and then:",
    ("sudo nvidia-ctk runtime configure --runtime=docker", "sudo systemctl restart docker"),
)
_WRITE_CDI_SPEC = Fix(
    "Install nvidia-container-toolkit if need be, remove any old nvidia.yaml from /etc/cdi and /var/run/cdi, "
    "and write a new one. Repeat that after a driver update, unless nvidia-cdi-refresh.service does.",
    ("sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml", "nvidia-ctk cdi list"),
)

ERRORS = (
    Symptom(
        "container",
        ["unknown flag: --gpus"],
        "This docker command is older than 19.03, which brought --gpus.",
        Fix("Update Docker, the client as well as the daemon."),
    ),
    Symptom(
        "container",
        [
            "could not select device driver ... with capabilities ... gpu",
            "failed to discover GPU vendor from CDI",
        ],
        "Docker cannot pass GPUs in: the NVIDIA Container Toolkit is missing, or Docker has not been "
        "restarted since it was installed.",
        _INSTALL_TOOLKIT,
    ),
    Symptom(
        "container",
        ["unknown or invalid runtime name: nvidia", "Unknown runtime specified nvidia"],
        "Docker has no runtime called nvidia.",
        _INSTALL_TOOLKIT,
    ),
    Symptom(
        "container",
        [
            '"nvidia-container-runtime-hook": executable file not found',
            '"nvidia-container-runtime": executable file not found',
            "nvidia-container-runtime: no such file or directory",
            "nvidia-container-runtime-hook: no such file or directory",
        ],
        "The container engine is set up for the NVIDIA Container Toolkit, but cannot find its programs.",
        _INSTALL_TOOLKIT,
    ),
    Symptom(
        "container",
        ['no runtime for "nvidia" is configured'],
        "The pod asks for the nvidia runtime, which containerd on this node does not have.",
        Fix(
            "Install nvidia-container-toolkit on the node, and then:",
            ("sudo nvidia-ctk runtime configure --runtime=containerd", "sudo systemctl restart containerd"),
        ),
    ),
    Symptom(
        "container",
        ["unresolvable CDI devices"],
        "No CDI specification on the host lists the device that was asked for.",
        _WRITE_CDI_SPEC,
    ),
    Symptom(
        "container",
        ["failed to stat CDI host device"],
        "The CDI specification lists a device node that does not exist: the driver is not loaded, or the "
        "specification is out of date.",
        Fix(
            f"Run `nvidia-smi` on the host, which creates the nodes. {_WRITE_CDI_SPEC.remedy}",
            _WRITE_CDI_SPEC.commands,
        ),
    ),
    Symptom(
        "container",
        ["error executing hook ... nvidia-cdi-hook", "error executing hook ... nvidia-ctk"],
        "A hook from the CDI specification failed. Usually the driver or the toolkit has changed or gone "
        "since the specification was written.",
        _WRITE_CDI_SPEC,
    ),
    Symptom(
        "container",
        ["nvidia-container-runtime: find runc path", "no runtime binary found from candidate list"],
        "The nvidia runtime only wraps runc or crun, and found neither.",
        Fix("Install runc. With Podman, use --device nvidia.com/gpu=all in place of --runtime."),
    ),
    Symptom(
        "container",
        ["invoking the NVIDIA Container Runtime Hook directly"],
        "The toolkit is in CSV or CDI mode, as on a Jetson, where --gpus alone does not work.",
        Fix("Start the container with --runtime=nvidia."),
    ),
    Symptom(
        "container",
        ["WSL environment detected but no adapters were found"],
        "Windows offers no NVIDIA GPU to WSL2: there is none, its driver is missing or too old, or WSL has "
        "not been restarted since the driver changed.",
        Fix(
            f"Without an NVIDIA GPU, leave out --gpus. Otherwise: {fixes.UPDATE_WSL_AND_DRIVER.remedy}",
            fixes.UPDATE_WSL_AND_DRIVER.commands,
        ),
    ),
    Symptom(
        "container",
        ["load library failed: libnvidia-ml.so.1", "load library failed: libcuda.so.1"],
        "The toolkit found no NVIDIA driver where Docker runs. Either the host has none, or Docker cannot "
        "see it: Docker Desktop for Linux runs in a VM without the GPU.",
        Fix(
            "If `nvidia-smi` fails on the host, install the driver (under WSL2, on Windows). If it works, "
            "use Docker Engine, not Docker Desktop for Linux or the snap:",
            ("docker context use default",),
        ),
    ),
    Symptom(
        "container",
        ["driver error: failed to process request", "driver rpc error", "driver error: timed out"],
        "The toolkit's helper process could not start NVML on the host. The driver is missing or broken, or "
        "too slow to start without persistence mode.",
        Fix(
            "Make `nvidia-smi` work on the host, and turn persistence mode on. The second command logs the "
            "toolkit's own attempt.",
            ("sudo nvidia-smi -pm 1", "sudo nvidia-container-cli -k -d /dev/tty info"),
        ),
        explained_by=("kernel_module", "nvidia_smi", "container"),
    ),
    Symptom(
        "container",
        ["requirement error: unsatisfied condition", "requirements not met: unsatisfied condition"],
        "The host does not meet the image's NVIDIA_REQUIRE_* conditions. Usually the image's CUDA is newer "
        "than the driver.",
        Fix(
            "Update the host's driver, or use an image whose CUDA is no newer than `nvidia-smi` shows. "
            "-e NVIDIA_DISABLE_REQUIRE=true skips the check, which can work within one major version."
        ),
    ),
    Symptom(
        "container",
        ["mount error: file creation failed ... file exists"],
        "The image has its own copy of a driver library, where the toolkit must mount the host's. This is "
        "mostly seen under WSL2.",
        Fix(
            "Rebuild the image without driver packages, and without nvidia as the default runtime, or delete "
            "the named file and the other driver libraries in its Dockerfile."
        ),
    ),
    Symptom(
        "container",
        ["mount error: failed to add device rules", "bpf_prog_query(BPF_CGROUP_DEVICE) failed"],
        "The toolkit may not change the device cgroup, as in rootless Docker or an unprivileged LXC "
        "container.",
        Fix(
            "Tell it not to try. Containers that root starts then need --device for each /dev/nvidia* node.",
            ("sudo nvidia-ctk config --set nvidia-container-cli.no-cgroups --in-place",),
        ),
    ),
    Symptom(
        "container",
        ["cgroup subsystem devices not found"],
        "The host uses cgroup v2, which this toolkit is too old for.",
        Fix("Update nvidia-container-toolkit and libnvidia-container."),
    ),
    Symptom(
        "container",
        ["nvidia-container-cli: device error ... unknown device"],
        "--gpus or NVIDIA_VISIBLE_DEVICES names a GPU that the host does not have.",
        Fix("Use an index or a UUID from this list:", ("nvidia-smi -L",)),
    ),
    Symptom(
        "container",
        ["nvidia-container-cli: ldcache error"],
        "The toolkit could not run ldconfig for the container.",
        Fix(
            "Update the toolkit, and check that `ldconfig` in /etc/nvidia-container-runtime/config.toml "
            "names the host's real program: @/sbin/ldconfig.real on Ubuntu, otherwise @/sbin/ldconfig."
        ),
    ),
    Symptom(
        "container",
        ["unsupported capabilities found in"],
        "NVIDIA_DRIVER_CAPABILITIES has a value that the host's toolkit does not allow.",
        fixes.GRANT_CAPABILITIES,
    ),
    Symptom(
        "container",
        ["The NVIDIA Driver was not detected"],
        "The container was started without a GPU.",
        fixes.PASS_GPU,
    ),
    Symptom(
        "container",
        [
            *(f"nvidia-container-cli: {stage} error" for stage in _STAGES),
            "error executing hook ... nvidia-container-runtime-hook",
            "error executing hook ... nvidia-container-toolkit",
        ],
        "The NVIDIA Container Toolkit could not set the container up.",
        Fix(
            "Check that `nvidia-smi` works on the host. This logs each of the toolkit's steps:",
            ("sudo nvidia-container-cli -k -d /dev/tty info",),
        ),
        explained_by=("kernel_module", "nvidia_smi", "container"),
    ),
)
