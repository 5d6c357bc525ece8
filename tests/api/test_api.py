"""The Python API and the examples in its docs, with real source processes on the synthetic GPU."""

import itertools
import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

import gpuwitness
from fakes import live
from fakes.cluster import Crowd
from fakes.driver import UUID, World
from gpuwitness.api import monitor as monitor_module
from gpuwitness.evidence.machine import SelftestOutcome
from gpuwitness.sources.procfs import Procfs
from gpuwitness.sources.runner import selftest_store
from gpuwitness.sources.runner.observer import describe_host
from tests.support import recordings
from tests.support.manual import examples


@pytest.fixture(autouse=True)
def _synthetic_gpu(tmp_path, monkeypatch):
    for name, value in live.environment(tmp_path).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    live.install(monkeypatch.setattr)
    monkeypatch.setattr("gpuwitness.api.settling._passed", [])


def pass_selftest():
    host = describe_host(Procfs())
    selftest_store.store(host, SelftestOutcome(UUID, World.driver, host.kernel, True, 0))


def test_importing_the_package_imports_nothing_else():
    code = "import sys; old = set(sys.modules); import gpuwitness; print(*set(sys.modules) - old)"
    assert subprocess.check_output([sys.executable, "-S", "-c", code]).split() == [b"gpuwitness"]
    assert all(callable(getattr(gpuwitness, name)) and name in dir(gpuwitness) for name in gpuwitness.__all__)


def test_run_gives_the_report_and_load_gives_it_again():
    report = gpuwitness.run(live.job(), output="run.gpuw")
    assert (report.verdict, report.job.status) == ("exclusive", 0)
    assert gpuwitness.load("run.gpuw") == report


def test_wrong_arguments_are_refused():
    with pytest.raises(TypeError, match="list"):
        gpuwitness.run("python train.py")
    with pytest.raises(TypeError, match="allow"):
        gpuwitness.watch(rules=gpuwitness.Rules(allow="ollama"))
    with pytest.raises(ValueError, match=r"from 0\.2"):
        gpuwitness.Monitor(interval=0.01)
    with pytest.raises(gpuwitness.GpuwitnessError, match="names no GPU"):
        gpuwitness.Monitor(gpus=[5])


def test_a_monitor_serves_several_threads_and_close_ends_them():
    with ThreadPoolExecutor(2) as pool, gpuwitness.Monitor(interval=0.2) as monitor:
        events, every = pool.submit(list, monitor.events()), pool.submit(list, monitor.snapshots())
        assert monitor.snapshot().gpus[0].processes == []
        with subprocess.Popen(live.job(0.7)) as job:
            pass
        ended_ns = time.time_ns()
        assert any(snapshot.start_ns > ended_ns for snapshot in islice(monitor.snapshots(), 100))
    assert [(event.kind, event.pid) for event in events.result()] == [("start", job.pid), ("end", job.pid)]
    assert max(row.load_percent or 0 for each in every.result() for row in each.gpus[0].processes) > 95
    assert "gpuwitness" not in [thread.name for thread in threading.enumerate()]
    with pytest.raises(gpuwitness.GpuwitnessError, match="closed"):
        monitor.snapshot()


def test_a_reader_that_falls_behind_is_told(monkeypatch):
    monkeypatch.setattr(monitor_module, "_MOST_EVENTS", 0)
    with gpuwitness.Monitor(interval=0.2) as monitor:
        events = monitor.events()
        live.take_or_leave()
        began_ns = time.time_ns()
        assert any(snapshot.start_ns > began_ns for snapshot in islice(monitor.snapshots(), 100))
    assert [event.kind for event in events] == ["gap"]


def test_watch_judges_even_a_short_block_of_a_context_that_was_there_first():
    live.take_or_leave()
    with gpuwitness.watch() as unvouched, pytest.raises(gpuwitness.GpuwitnessError, match="no report"):
        assert unvouched.verdict
    assert recordings.codes(unvouched.report) == {"selftest_needed"}
    pass_selftest()
    with gpuwitness.watch(output="block.gpuw") as watch:
        pass
    assert watch.verdict == "exclusive" and gpuwitness.load("block.gpuw") == watch.report


def test_watch_catches_an_intruder_and_lets_an_exception_through(tmp_path):
    live.take_or_leave()
    with pytest.raises(KeyError), gpuwitness.watch() as watch:
        # The shell leaves at once, so that the intruder is no descendant of ours.
        subprocess.run(["sh", "-c", '(sleep 0.1; exec "$@") &', "sh", *live.job()], stdout=subprocess.PIPE)
        raise KeyError
    assert watch.verdict == "contended"


def test_watch_without_gpu_work_is_unqualified():
    with gpuwitness.watch() as watch:
        pass
    assert (watch.verdict, recordings.codes(watch.report)) == ("unqualified", {"no_gpu_work"})


def test_the_examples_in_the_docs_run(tmp_path, capsys):
    (tmp_path / "benchmark.py").write_text(f"import subprocess; subprocess.run({live.job()!r})")
    Crowd(20).write(tmp_path / "night.gpuw")
    watching, regions, running, loading, *monitoring = examples("api.md")
    exec(running, {})
    exec(loading, {})
    live.take_or_leave()
    pass_selftest()
    exec(watching, {"train_step": lambda: None, "synchronize": lambda: None})
    exec(regions, {"train_step": lambda: None, "synchronize": lambda: None})
    done = threading.Event()

    def switch():
        while not done.wait(0.05):
            live.take_or_leave()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(switch)
        try:
            for example in monitoring:
                exec(example, {})
        finally:
            done.set()
    printed = capsys.readouterr().out
    assert (
        printed.count("exclusive") == 2
        and "EXCLUSIVE" in printed
        and "ollama" in printed
        and "start" in printed
    )


def test_the_health_monitor_of_the_guide_prints_each_load():
    (example,) = examples("guides/jetson-monitor.md")

    def stop_at_a_load(*words):
        if words[0] == os.getpid() and words[-1] != "?" and next(loads):  # the first may be of a part
            raise StopIteration(words[-1])

    loads = itertools.count()
    live.take_or_leave()
    with pytest.raises(StopIteration, match=r"^(99|100)%"):
        exec(example, {"print": stop_at_a_load})


def test_the_json_example_runs_on_python_3_6(tmp_path):
    (example,) = examples("top.md")
    old = shutil.which("python3.6")
    python = (
        old if old and subprocess.run([old, "-V"], capture_output=True).returncode == 0 else sys.executable
    )
    capture = Crowd(3).write(tmp_path / "crowd.gpuw")
    stream = live.gpuwitness(tmp_path, "top", "--json", "--replay", capture).stdout
    assert "ollama 33." in subprocess.check_output([python, "-c", example], input=stream, text=True)
