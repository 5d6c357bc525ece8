"""Ranks that each run under `gpuwitness run`, with real processes on the synthetic GPU of `fakes.live`."""

import json
import shlex
import subprocess
import sys

import pytest
from msgspec.structs import replace

from fakes import live
from gpuwitness.evidence.job import JobScope
from gpuwitness.pipelines.run.ranks import Launch, OtherRanks, find_launch
from gpuwitness.storage.capture.reader import CaptureReader
from gpuwitness.storage.capture.writer import CaptureWriter
from tests.cli.test_run import start  # noqa: F401
from tests.support.reports import reported

TORCH = "RANK={} WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=29500 TORCHELASTIC_RUN_ID=none"
LAUNCHERS = {
    "torchrun": TORCH,
    "prterun": "RANK=0 WORLD_SIZE=4 OMPI_COMM_WORLD_RANK={} OMPI_COMM_WORLD_SIZE=2 PMIX_NAMESPACE=a@1",
    "slurmstepd": "SLURM_PROCID={} SLURM_STEP_NUM_TASKS=2 SLURM_JOB_ID=42 SLURM_STEP_ID=0",
}
TAKE_TURNS = """
import os, sys, time
from pathlib import Path
from fakes import live

folder, (turn, count) = Path(os.environ["SYNTHETIC_GPU"]), map(int, sys.argv[1:])
def wait_for(is_true):
    deadline = time.monotonic() + 60
    while not is_true():
        assert time.monotonic() < deadline
        time.sleep(0.01)
(folder / f"ready-{turn}").touch()
wait_for(lambda: len(list(folder.glob("ready-*"))) == count)
for lines in (turn, 2 * count - 1 - turn):
    wait_for(lambda: len((folder / "gpu.log").read_text().splitlines()) == lines)
    time.sleep(0.3)
    live.take_or_leave()
time.sleep(0.1)
"""
"""Once all are there, they come onto the GPU one after another, and leave in the opposite order."""


@pytest.fixture
def machine(tmp_path, start):  # noqa: F811
    class Machine:
        def __init__(self):
            (tmp_path / "gpu.log").touch()
            (tmp_path / "turns.py").write_text(TAKE_TURNS)

        def program(self, turn, count):
            return shlex.join([sys.executable, str(tmp_path / "turns.py"), str(turn), str(count)])

        def rank(self, variables, turn, count=2):
            run = shlex.join([*live.GPUWITNESS, "run", "-o", f"{turn}.gpuw", "--json", f"{turn}.json", "--"])
            return f"{variables} {run} {self.program(turn, count)}"

        def launch(self, name, *lines):
            """A shell script of that name starts them, each in a shell of its own if it is a launcher."""
            lines = [shlex.join(["sh", "-c", f"{line}; :"]) if name in LAUNCHERS else line for line in lines]
            if not (script := tmp_path / name).exists():  # or else an earlier launch may be reading it
                script.write_text('for line; do eval "$line &"; done; wait')
            return start(["sh", script, *lines], cwd=tmp_path)

        def reports(self, *launchers):
            for launcher in launchers:
                launcher.wait(90)
            return [json.loads(path.read_text()) for path in sorted(tmp_path.glob("*.json"))]

    return Machine()


def verdicts(reports):
    return [report["verdict"] for report in reports]


def rows(report):
    return sorted((row["role"], row["rank"]) for row in report["gpus"][0]["processes"] if row["pid"])


@pytest.mark.parametrize("name", [*LAUNCHERS, "own-script"])
def test_ranks_of_one_launch_are_one_job(machine, tmp_path, name):
    variables = LAUNCHERS.get(name, TORCH)
    reports = machine.reports(machine.launch(name, *(machine.rank(variables.format(n), n) for n in (0, 1))))
    joint = reported(tmp_path / "0.gpuw", tmp_path / "1.gpuw")
    assert verdicts([*reports, joint]) == ["exclusive"] * 3
    assert [rows(report) for report in reports] == [[("job", 0), ("job", 1)]] * 2
    assert [file["rank"] for file in joint["files"]] == [0, 1]


def test_a_stranger_from_the_same_launcher_with_the_same_variables_is_an_intruder(machine, tmp_path):
    ranks = [machine.rank(TORCH.format(n), n, 3) for n in (0, 1)]
    reports = machine.reports(
        machine.launch("torchrun", *ranks, f"{TORCH.format(1)} {machine.program(2, 3)}")
    )
    assert verdicts([*reports, reported(tmp_path / "0.gpuw", tmp_path / "1.gpuw")]) == ["contended"] * 3
    assert rows(reports[0]) == [("job", 0), ("job", 1), ("other", None)]


def test_a_rank_of_another_launch_with_the_same_variables_is_an_intruder(machine, tmp_path):
    reports = machine.reports(*[machine.launch("torchrun", machine.rank(TORCH.format(n), n)) for n in (0, 1)])
    assert verdicts([reports[0], reported(tmp_path / "0.gpuw", tmp_path / "1.gpuw")]) == ["contended"] * 2


@pytest.mark.parametrize(
    "pair",
    [(TORCH.format(0),) * 2, (TORCH.format(0), TORCH.format(1) + " MASTER_PORT=29501")],
    ids=["the shell is a rank", "two launches by hand"],
)
def test_unrelated_commands_of_one_shell_are_intruders(machine, tmp_path, pair):
    reports = machine.reports(machine.launch("shell", *(machine.rank(pair[n], n) for n in (0, 1))))
    assert verdicts([reports[0], reported(tmp_path / "0.gpuw", tmp_path / "1.gpuw")]) == ["contended"] * 2


def test_of_two_commands_with_one_rank_neither_is_the_job(machine):
    """The first is left from an earlier launch by the same shell."""
    old, ours = machine.rank(TORCH.format(1), 0), machine.rank(TORCH.format(0), 1)
    idle = shlex.join(
        [*live.GPUWITNESS, "run", "--", "sh", "-c", "touch up; until [ -s 1.json ]; do sleep 0.05; done"]
    )
    lines = old, f"until [ -e up ]; do sleep 0.05; done && {ours}", f"{TORCH.format(1)} {idle}"
    assert machine.reports(machine.launch("shell", *lines))[1]["verdict"] == "contended"


def test_a_ranks_job_between_fork_and_exec_is_no_second_command_with_that_rank(tmp_path):
    line = ["sh", "-c", "(echo; read line; :); :", *Launch(str(tmp_path), 1).arguments]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as rank:
        rank.stdout.readline()
        OtherRanks(Launch(str(tmp_path), 0), (scopes := []).append).look_everywhere()
    assert [(key[0], scope.duplicate_ranks) for scope in scopes for key, _ in scope.ranks] == [(rank.pid, ())]


def test_a_joint_report_that_lacks_a_rank_is_unqualified(machine, tmp_path):
    three = TORCH.replace("WORLD_SIZE=2", "WORLD_SIZE=3")
    machine.reports(machine.launch("torchrun", *(machine.rank(three.format(n), n, 3) for n in range(3))))
    first, *others = (tmp_path / f"{n}.gpuw" for n in range(3))
    assert verdicts([reported(first, *others), reported(first)]) == ["exclusive"] * 2
    ((code, message),) = ((each["code"], each["message"]) for each in reported(*others)["reasons"])
    assert code == "rank_missing" and "Rank 0 " in message


def test_a_late_rank_does_not_wait_for_one_that_is_on_the_gpu_already(machine):
    run, hold = shlex.join([*live.GPUWITNESS, "run"]), "until [ -e done ]; do sleep 0.05; done"
    early = f"{TORCH.format(0)} {run} -- sh -c {shlex.quote(f'{shlex.join(live.job(60))} & {hold}; kill $!')}"
    late = f"{TORCH.format(1)} {run} --wait --json 1.json -- {shlex.join(live.job())}; touch done"
    launcher = machine.launch("torchrun", early, f"until [ -s gpu.log ]; do sleep 0.05; done; {late}")
    (report,) = machine.reports(launcher)
    assert (report["verdict"], rows(report)) == ("exclusive", [("job", 0), ("job", 1)])


def test_a_joint_report_knows_a_rank_that_the_observer_missed(machine, tmp_path):
    machine.reports(machine.launch("torchrun", *(machine.rank(TORCH.format(n), n) for n in (0, 1))))
    writer = CaptureWriter(missed := tmp_path / "missed.gpuw")
    with CaptureReader(tmp_path / "0.gpuw") as capture:
        for frame in capture.frames():
            writer.feed(replace(frame, records=[r for r in frame.records if not isinstance(r, JobScope)]))
    writer.close()
    assert verdicts([reported(missed), reported(missed, tmp_path / "1.gpuw")]) == ["contended", "exclusive"]


@pytest.mark.parametrize(
    ("variables", "rank"),
    [
        ("PMI_RANK=3 PMI_SIZE=4", 3),
        ("RANK=8", None),
        ("RANK=8 WORLD_SIZE=2", None),
        ("RANK=0 WORLD_SIZE=1", None),
        ("RANK=high WORLD_SIZE=2", None),
        ("SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_JOB_ID=42", None),
    ],
)
def test_a_rank_needs_a_launch_of_several(variables, rank):
    launch = find_launch(dict(word.split("=") for word in variables.split()))
    assert (launch and launch.rank) == rank
