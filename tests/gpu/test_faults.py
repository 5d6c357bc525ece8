"""`run --faults` on the real driver, as an ordinary user. No test has more than 32 MiB of managed memory."""

import json
import os
import shlex
import subprocess
import sys
import time

import pynvml
import pytest

from fakes import paths

pytestmark = pytest.mark.gpu

MIB = 1 << 20
MANAGED = [sys.executable, str(paths.ROOT / "tests" / "gpu" / "programs" / "managed.py")]
AS_USER = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] if os.geteuid() == 0 else []
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


def start(folder, *arguments):
    line = [
        *AS_USER,
        sys.executable,
        "-m",
        "gpuwitness",
        "run",
        "--no-fail",
        "--json",
        "run.json",
        *arguments,
    ]
    return subprocess.Popen(line, cwd=folder, **PIPES)


def finish(folder, process):
    process.communicate("\n", timeout=20)
    assert process.returncode == 0
    report = json.loads((folder / "run.json").read_text())
    memory = report["unified_memory"]
    assert (memory["exact"], memory["gaps"], memory["not_collected"]) == (True, [], [])
    return report, memory


def moved(paging, direction, cause=None):
    rows = (row for row in paging["migrations"] if row["direction"] == direction)
    return sum(row["bytes"] for row in rows if cause in (None, row["cause"]))


def test_16_mib_there_and_back(folder):
    report, memory = finish(folder, start(folder, "--faults", *MANAGED))
    assert moved(memory, "HtoD") == moved(memory, "DtoH") == 16 * MIB
    assert moved(memory, "HtoD", "unknown") == moved(memory, "DtoH", "unknown") == 0
    assert memory["cpu_faults"] > 0 and memory["gpu_faults"]["read"] > 0
    assert memory["gpu_faults"]["unknown"] == 0
    assert (memory["reuse"]["round_trip_bytes"], memory["reuse"]["moved_again_bytes"]) == (16 * MIB, 0)
    assert [finding["code"] for finding in memory["findings"]] == ["first_touch"]
    ((gpu,),) = (process["gpus"] for process in memory["processes"])
    assert gpu["uuid"] in {each["uuid"] for each in report["gpus"]}
    assert report["job"]["start_ns"] < memory["course"][0]["end_ns"] < report["job"]["end_ns"]


def test_with_kernels_the_faults_are_put_down_to_one(folder):
    _, memory = finish(folder, start(folder, "--faults", "--kernels", *MANAGED))
    assert moved(memory, "HtoD") == 16 * MIB
    assert memory["kernels"]


def test_counting_alone(folder):
    _, memory = finish(folder, start(folder, "--faults=count", "--", *MANAGED))
    assert moved(memory, "HtoD") == moved(memory, "DtoH") == 16 * MIB
    assert memory["cpu_faults"] > 0 and memory["gpu_faults"]["total"] > 0


def test_two_processes_of_which_one_prefetches(folder):
    job = shlex.join(MANAGED)
    _, memory = finish(folder, start(folder, "--faults", "--", "sh", "-c", f"{job} --prefetch & {job}; wait"))
    faulting, prefetching = sorted(memory["processes"], key=lambda each: moved(each, "HtoD", "user_prefetch"))
    for process in (faulting, prefetching):
        assert moved(process, "HtoD") == moved(process, "DtoH") == 16 * MIB
        assert process["cpu_faults"] > 0
    assert moved(prefetching, "HtoD", "user_prefetch") == 16 * MIB
    assert faulting["gpu_faults"]["total"] > prefetching["gpu_faults"]["total"] == 0


def used_bytes():
    pynvml.nvmlInit()
    gpus = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
    return sum(pynvml.nvmlDeviceGetMemoryInfo(gpu).used for gpu in gpus)


def use_around_giving_up(process):
    """The memory in use just before the job gives up the GPU, and within half a second after."""
    process.stdout.readline()
    before = used_bytes()
    print(file=process.stdin, flush=True)
    assert process.stdout.readline() == "gone\n"
    time.sleep(0.4)
    return before, used_bytes()


@pytest.mark.parametrize("how", ["exit", "exec", "destroy"])
def test_memory_is_as_free_as_without_us_while_the_run_goes_on(folder, how):
    """A process that has destroyed its context still has a little, so the job alone is the measure."""
    job = [*MANAGED, "--then", how]
    if how == "exit":
        job = ["sh", "-c", f"{shlex.join(job)}; echo gone; read line"]
    with subprocess.Popen(job, **PIPES) as alone:
        _, left_alone = use_around_giving_up(alone)
    process = start(folder, "--faults", "--", *job)
    working, left = use_around_giving_up(process)
    print(f"{how}: {working // MIB} MiB in use, then {left // MIB}; without us {left_alone // MIB}")
    assert moved(finish(folder, process)[1], "HtoD") == 16 * MIB
    assert left <= left_alone + 4 * MIB < working
