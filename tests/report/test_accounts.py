"""The paths are synthetic, in the spellings that the runtimes use."""

from types import SimpleNamespace

import pytest

from gpuwitness.report.accounts import Workload, account_of, workload_of

ID, OUTER = "0123456789abcdef" * 4, "f" * 64
UID = "7c1e52aa-0b1d-4c55-9e0e-5d2f6a1b3c4d"
SLUID = "s7B2MNPQRT3C00"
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
        (f"/system.slice/slurmstepd.scope/{SLUID}/step_0/user/task_0", Workload(slurm_job_id=SLUID)),
        ("/system.slice/slurmstepd.scope/system", Workload()),
        ("/pbspro.service/jobid/42.head", Workload(pbs_job_id="42.head")),
        ("/pbs_jobs.service/jobid/42[3].head/sub", Workload(pbs_job_id="42[3].head")),
        ("/system.slice/pbs.service", Workload()),
        ("/lxc.payload.lab1/system.slice/train.service", Workload("lab1")),
        ("/lxc.payload/lab1", Workload("lab1")),
        ("/lxc/101/ns/user.slice", Workload("101")),
        ("/lxc.payload.lab1/lxc.payload.inner", Workload("inner")),
        (f"/lxc.payload.lab1/system.slice/docker-{ID}.scope", CONTAINER),
        ("/lxc.monitor.lab1", Workload()),
        ("/user.slice/job_42/podcast.service", Workload()),
        (f"/{ID}0", Workload()),
        ("/", Workload()),
    ],
)
def test_ids_are_found_wherever_they_sit(path, expected):
    assert workload_of([path]) == expected


def test_hierarchies_may_each_know_a_part():
    assert workload_of(["/", "/slurm/uid_1/job_42", f"/docker/{ID}"]) == Workload(ID, None, "42")


def test_a_pbs_job_is_a_job():
    row = SimpleNamespace(user="ada", cgroups=["/system.slice/pbs.service", "/pbspro.service/jobid/42.head"])
    assert account_of(row).job_id == "42.head"
