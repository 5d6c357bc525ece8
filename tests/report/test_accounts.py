"""The paths are synthetic, in the spellings that the runtimes use."""

import pytest

from gpuwitness.report.accounts import Workload, workload_of

ID, OUTER = "0123456789abcdef" * 4, "f" * 64
UID = "7c1e52aa-0b1d-4c55-9e0e-5d2f6a1b3c4d"
UID_ = UID.replace("-", "_")
CONTAINER, POD, JOB = Workload(ID), Workload(ID, UID), Workload(slurm_job_id="42")


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (f"/docker/{ID}", CONTAINER),
        (f"/system.slice/docker-{ID}.scope", CONTAINER),
        (f"/machine.slice/libpod-{ID}.scope/container", CONTAINER),
        (f"/docker/{OUTER}/docker/{ID}", CONTAINER),
        (f"/kubepods/burstable/pod{UID}/{ID}", POD),
        (f"/kubepods.slice/kubepods-pod{UID_}.slice/cri-containerd-{ID}.scope", POD),
        (f"/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{UID_}.slice/crio-{ID}.scope", POD),
        (f"/system.slice/containerd.service/kubepods-burstable-pod{UID_}.slice:cri-containerd:{ID}", POD),
        (f"/docker/{OUTER}/kubelet.slice/kubelet-kubepods-pod{UID_}.slice/cri-containerd-{ID}.scope", POD),
        (f"/kubepods/pod{'a' * 32}/{ID}", Workload(ID, "a" * 32)),
        ("/slurm/uid_1000/job_42/step_0/task_0", JOB),
        ("/slurm_node1/uid_1000/job_42", JOB),
        ("/system.slice/slurmstepd.scope/job_42/step_batch/user/task_0", JOB),
        ("/system.slice/node1_slurmstepd.scope/job_42/step_0/user/task_0", JOB),
        ("/user.slice/job_42/podcast.service", Workload()),
        (f"/{ID}0", Workload()),
        ("/", Workload()),
    ],
)
def test_ids_are_found_wherever_they_sit(path, expected):
    assert workload_of([path]) == expected


def test_hierarchies_may_each_know_a_part():
    assert workload_of(["/", "/slurm/uid_1/job_42", f"/docker/{ID}"]) == Workload(ID, None, "42")
