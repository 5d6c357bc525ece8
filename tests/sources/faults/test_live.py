"""`run --faults` with real processes, descriptors and `/proc`, on a synthetic driver."""

import json
import os
import shlex
import signal
import subprocess
import sys

import pytest

from fakes import live, live_uvm
from fakes.uvm import UUID, recording, without_range_groups
from gpuwitness.cli.run import command
from gpuwitness.pipelines.run.request import Request
from gpuwitness.pipelines.run.supervisor import supervise
from gpuwitness.sources.faults import descriptors
from gpuwitness.sources.runner import launch

MIB = 1 << 20
ENTRIES, COUNTERS = recording()


def job(steps):
    return [*live_uvm.COMMAND, "job", *steps.split()]


@pytest.fixture
def start(tmp_path):
    (tmp_path / "entries").write_bytes(ENTRIES)
    started = []

    def start(*arguments, **driver):
        line = [
            *live_uvm.COMMAND,
            "gpuwitness",
            "run",
            "--no-fail",
            "--json",
            tmp_path / "run.json",
            *arguments,
        ]
        environment = live.environment(tmp_path, SYNTHETIC_UVM=json.dumps(driver))
        started.append(subprocess.Popen(line, env=environment, stderr=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def run(start, tmp_path):
    def run(*arguments, **driver):
        process = start(*arguments, **driver)
        text = process.communicate(timeout=60)[1]
        assert process.returncode == 0, text
        return json.loads((tmp_path / "run.json").read_text())["unified_memory"], " ".join(text.split())

    return run


def totals(memory):
    moved = {
        way: sum(m["bytes"] for m in memory["migrations"] if m["direction"] == way)
        for way in ("HtoD", "DtoH")
    }
    faults = {"cpu_faults": memory["cpu_faults"], "gpu_faults": memory["gpu_faults"]["total"]}
    return {"htod": moved["HtoD"], "dtoh": moved["DtoH"], **faults}


def times(factor):
    return {name: factor * count for name, count in COUNTERS.items()}


def test_a_job_reports_what_the_driver_counted_and_its_capture_says_the_same(run, tmp_path):
    memory, text = run("-o", tmp_path / "run.gpuw", "--faults", *job("open init work"))
    assert totals(memory) == COUNTERS
    assert (memory["exact"], memory["gaps"], memory["not_collected"]) == (True, [], [])
    assert [gpu["uuid"] for process in memory["processes"] for gpu in process["gpus"]] == [UUID]
    assert "CPU faults: 96" in text
    again = live.gpuwitness(tmp_path, "report", "--json", tmp_path / "run.gpuw")
    assert json.loads(again.stdout)["unified_memory"] == memory


def test_counting_makes_no_queue(run, tmp_path):
    memory, text = run("--faults=count", "--", *job("open init work"))
    assert totals(memory) == COUNTERS
    assert (memory["gpu_faults"]["read"], memory["reuse"]) == (None, None)
    assert not list(tmp_path.glob("*.queued"))
    assert "Only counted" in text


def test_each_process_is_counted_once_although_a_forked_child_has_its_descriptor(run):
    first, second = (shlex.join(job(steps)) for steps in ("open init fork work reap", "open init work"))
    memory, _ = run("--faults", "--", "sh", "-c", f"{first} & {second}; wait")
    assert totals(memory) == times(2)
    assert [process["cpu_faults"] for process in memory["processes"]] == [96, 96]


def test_totals_stay_exact_when_the_queue_overflows(run):
    memory, text = run("--faults", *job("open init work"), entries=256)
    assert totals(memory) == COUNTERS
    assert memory["exact"] and memory["gpu_faults"]["unknown"] > 0
    assert [gap["code"] for gap in memory["gaps"]] == ["lost_events"]
    assert "stay exact" in text


def test_a_late_tracker_cannot_say_that_none_occurred(run):
    memory, text = run("--faults", *job("open map init"))
    assert (memory["cpu_faults"], memory["gpu_faults"], memory["exact"]) == (None, None, False)
    assert "[attached_late]" in text and "none occurred" not in text


def test_a_job_without_managed_memory_had_none(run):
    memory, text = run("--faults", *job("open init"))
    assert totals(memory) == times(0)
    assert text.count("none occurred") == 3


def test_a_process_on_the_gpu_that_no_tracker_reached_is_unknown(run):
    memory, text = run("--faults", *job("gpu gpu"))
    assert (memory["cpu_faults"], memory["migrations_collected"]) == (None, False)
    assert "no tracker reached it" in text


def test_a_driver_after_595_gives_events(run):
    memory, _ = run("--faults", *job("open init work"), version="615.71.09")
    assert (totals(memory), memory["gaps"], memory["gpu_faults"]["unknown"]) == (COUNTERS, [], 0)


def assert_has_no_details(memory):
    assert (memory["reuse"], memory["hottest_ranges"], memory["processes"][0]["gpus"]) == (None, [], [])
    assert all((row["cause"], row["duration_ns"]) == ("unknown", None) for row in memory["migrations"])


@pytest.mark.parametrize("driver", [{}, {"idle": 58}], ids=["moved fields", "an empty queue"])
def test_implausible_events_leave_the_totals_and_unknown_details(run, tmp_path, driver):
    (tmp_path / "entries").write_bytes(without_range_groups(ENTRIES))
    memory, text = run("--faults", *job("open init work"), version="610.43.02", **driver)
    assert (totals(memory), memory["exact"], memory["gpu_faults"]["read"]) == (COUNTERS, True, None)
    assert_has_no_details(memory)
    assert sum(step["gpu_faults"] for step in memory["course"]) == COUNTERS["gpu_faults"]
    assert "[implausible_events]" in text


def test_with_counters_that_stand_still_nothing_is_known(run):
    memory, text = run("--faults", *job("open init work"), version="610.43.02", idle=60)
    assert (memory["cpu_faults"], memory["gpu_faults"], memory["migrations_collected"]) == (None, None, False)
    assert_has_no_details(memory)
    assert "[implausible_counters]" in text and "none occurred" not in text


@pytest.mark.parametrize(("version", "is_known"), [("570.211.01", False), ("580.65.06", True)])
def test_a_gh200_before_580_cannot_say_that_nothing_moved(run, version, is_known):
    memory, text = run("--faults", *job("open init"), version=version, is_coherent=True)
    assert (memory["migrations_collected"], memory["exact"], memory["cpu_faults"]) == (is_known, is_known, 0)
    assert ("malloc" in text) != is_known


def test_an_old_driver_is_refused_with_the_nsys_command(run):
    memory, text = run("--faults", sys.executable, "-c", "pass", version="510.47.03")
    assert (memory["cpu_faults"], memory["gpu_faults"]) == (None, None)
    assert "510.47.03" in text and "nsys profile --cuda-um-cpu-page-faults=true" in text


def test_an_address_space_that_was_given_up_is_let_go_and_its_successor_tracked(run):
    memory, _ = run("--faults", *job("open init work reopen init work"))
    assert totals(memory) == times(2)


def test_a_dead_process_is_let_go_even_while_the_supervisor_is_stopped(start, tmp_path):
    supervisor = start("--faults", *job("open init work linger"))
    live_uvm.wait_for(lambda: (tmp_path / "lingering").exists() and (tmp_path / "lingering").read_text())
    pid = int((tmp_path / "lingering").read_text())
    assert not live_uvm.is_free(tmp_path / f"uvm-{pid}_1")
    supervisor.send_signal(signal.SIGSTOP)
    os.kill(pid, signal.SIGKILL)
    live_uvm.wait_for(lambda: live_uvm.is_free(tmp_path / f"uvm-{pid}_1"))
    supervisor.send_signal(signal.SIGCONT)
    supervisor.wait(30)
    assert totals(json.loads((tmp_path / "run.json").read_text())["unified_memory"]) == COUNTERS


@pytest.mark.parametrize(
    ("line", "mode", "words"),
    [
        ("--faults -- python x.py", "events", "python x.py"),
        ("--faults python -c pass", "events", "python -c pass"),
        ("-o a.gpuw --faults --wait python --faults", "events", "python --faults"),
        ("--faults=count python", "count", "python"),
        ("--faults count -- python", "count", "python"),
        ("--faults -- count", "events", "count"),
        ("--allow --faults python --faults", None, "python --faults"),
    ],
)
def test_the_flag_leaves_the_job_its_words(line, mode, words):
    options = command.make_context("run", line.split()).params
    assert (options["faults"], " ".join(options["job"])) == (mode, words)


def test_a_source_that_is_spawned_and_not_forked_can_borrow_too(tmp_path, monkeypatch):
    (tmp_path / "entries").write_bytes(ENTRIES)
    for name, value in live.environment(tmp_path).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(launch, "may_fork", False)
    monkeypatch.setattr(descriptors, "FACTORY", "fakes.live_uvm:source")
    report = supervise(Request(job("open init work"), faults="count", sources=[])).report
    assert report.unified_memory.gpu_faults.total == COUNTERS["gpu_faults"]
