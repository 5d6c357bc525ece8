"""`run --kernels` with the real library, socket and processes, on a synthetic CUPTI."""

import glob
import json
import shlex
import shutil
import signal
import subprocess

import psutil
import pytest

from fakes import live, live_cupti
from fakes.driver import UUID
from gpuwitness.sources.kernels import build
from gpuwitness.units import MS

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    live_cupti.build_all(folder := tmp_path_factory.mktemp("libraries"))
    return folder


def job(steps):
    return [*live_cupti.COMMAND, "job", *steps.split()]


class Run:
    def __init__(self, folder, command, environment, options):
        self.folder = folder
        outputs = ["-o", folder / "run.gpuw", "--json", folder / "run.json"]
        line = [*live_cupti.COMMAND, "gpuwitness", "run", "--kernels", "--no-fail", *outputs, *options]
        line += ["--", *command]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen(line, env=environment, text=True, **pipes)

    def source(self):
        self.process.stdout.readline()
        return next(p for p in psutil.Process(self.process.pid).children() if p.name() == "gpuw-kernels")

    def finish(self):
        self.output, text = self.process.communicate("\n", timeout=60)
        assert self.process.returncode == 0, text
        self.text, self.report = " ".join(text.split()), json.loads((self.folder / "run.json").read_text())
        (self.gpu,) = self.report["gpus"]
        self.rows = [row for row in self.gpu["processes"] if row["role"] == "job"]
        self.counts = [row["kernel_count"] for row in self.rows]
        self.notes = {note["code"] for note in self.report["notes"]}
        return self


@pytest.fixture
def start(tmp_path, libraries):
    usual = {
        "SYNTHETIC_LIBRARIES": str(libraries),
        "GPUWITNESS_CUPTI_PATH": f"/nowhere:{libraries / 'cupti'}",
        "STANDIN_UUID": UUID.removeprefix("GPU-").replace("-", ""),
    }
    return lambda command, *options, **more: Run(
        tmp_path, command, live.environment(tmp_path, **usual | more), options
    )


def test_kernels_and_copies_are_reported_and_kept(start, tmp_path):
    run = start(job("init launch fork launch transfers")).finish()
    ((kernel,), (copy,)) = (run.rows[0]["activity"][key] for key in ("kernels", "copies"))
    assert kernel["name"] in ("add(float*, int)", "_Z3addPfi")
    assert (kernel["count"], kernel["on_gpu_ns"], kernel["preemptions"]) == (2, 40 * MS, 0)
    (launches,) = kernel["configurations"]
    assert (launches["grid"], launches["block"]) == ([70000, 65535, 3], [32, 4, 2])
    assert (launches["clean_count"], launches["clean_median_ns"]) == (2, 20 * MS)
    assert (copy["direction"], copy["bytes"], run.rows[0]["activity"]["memset_ns"]) == ("HtoD", 4096, 2 * MS)
    assert {run.gpu["job"][key] for key in ("busy_ns", "busy_low_ns", "busy_high_ns")} == {45 * MS}
    assert (run.report["verdict"], run.notes, run.gpu["lost_records"]) == ("exclusive", set(), 0)
    assert (
        json.loads(live.gpuwitness(tmp_path, "report", "--json", tmp_path / "run.gpuw").stdout) == run.report
    )


def test_a_graph_launch_spans_its_kernels_and_adds_no_work(start, tmp_path):
    run = start(job("init graph pause launch graph")).finish()
    (graph,) = (activity := run.rows[0]["activity"])["graphs"]
    assert (graph["name"], graph["count"], run.counts, len(activity["kernels"])) == ("graph 7", 2, [4003], 1)
    assert graph["duration_ns"] == pytest.approx(100 * MS, rel=0.01)
    assert run.gpu["job"]["busy_ns"] == pytest.approx(100 * MS, rel=0.01)
    assert "made of those kernels" in run.text and run.notes == set()
    lines = live.gpuwitness(tmp_path, "timeline", tmp_path / "run.gpuw", "--format=jsonl", "-o-").stdout
    spans = [event for event in map(json.loads, lines.splitlines()) if event["kind"] in ("graph", "copy")]
    assert [event["name"] for event in spans] == ["graph 7"] * 2


def test_each_process_has_its_own_and_a_burst_arrives_whole(start):
    script = "; ".join(shlex.join(job(f"init {step}")) for step in ("many", "launch"))
    run = start(["sh", "-c", script]).finish()
    assert (sorted(run.counts), run.notes) == ([1, 100_000], set())


def test_what_came_before_exit_without_handlers_is_kept_and_the_rest_unknown(start):
    run = start(job("init launch pause vanish")).finish()
    assert (run.counts, run.gpu["lost_records"]) == ([1], None)
    assert "left by _exit" in run.text
    assert 20 * MS <= run.gpu["job"]["busy_low_ns"] < run.gpu["job"]["busy_high_ns"]


@pytest.mark.parametrize(
    ("way", "step", "kept", "lost"),
    [("drops", "many", 50_001, 50_000), ("", "unfinished", 1, 3), ("uncounted", "launch", 2, None)],
)
def test_losses_are_counted_or_unknown(start, way, step, kept, lost):
    run = start(job(f"init launch {step}"), STANDIN_CUPTI=way).finish()
    assert (run.counts, run.gpu["lost_records"], run.notes) == ([kept], lost, {"activities_lost"})


@pytest.mark.parametrize("steps", ["load_profiler init launch", "init launch load_profiler"])
def test_the_jobs_own_profiler_gets_all_its_records(start, steps):
    run = start(job(f"{steps} profile")).finish()
    assert (run.counts, run.notes) == ([1], {"kernels_unavailable", "activities_lost"})


@pytest.mark.parametrize(
    ("environment", "said"),
    [
        ({"STANDIN_CUPTI": "taken"}, "another tool has CUPTI"),
        ({"STANDIN_CUPTI": "refuses"}, "CUPTI answered CUPTI_ERROR_NOT_INITIALIZED"),
        ({"CUDA_INJECTION64_PATH": "/their/tool.so"}, "is taken by another tool"),
    ],
)
def test_without_kernels_all_else_works(start, environment, said):
    run = start(job("init launch"), **environment).finish()
    assert (run.report["verdict"], run.counts, run.notes) == ("exclusive", [None], {"kernels_unavailable"})
    assert said in run.text


def test_kernels_prove_that_the_job_ran_and_not_that_it_was_alone(start):
    run = start(job("unseen launch")).finish()
    assert (run.report["verdict"], run.counts) == ("unqualified", [1])
    assert [reason["code"] for reason in run.report["reasons"]] == ["kernels_only"]


def test_without_cupti_it_says_what_to_install(start):
    run = start(job("init"), GPUWITNESS_CUPTI_PATH="/nowhere").finish()
    assert "pip install nvidia-cuda-cupti" in run.text and run.report["verdict"] == "exclusive"


def test_without_the_library_the_job_is_left_as_it_is(start, tmp_path):
    run = start(["env"], SYNTHETIC_LIBRARIES=str(tmp_path)).finish()
    assert "Install a C compiler" in run.text and "CUDA_INJECTION64_PATH" not in run.output


def test_it_says_that_it_cannot_attach(start):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as running:
        assert "--kernels cannot attach" in start(["true"], "--pid", str(running.pid)).finish().text
    assert "no process of the job loaded our library" in start(["true"]).finish().text


def test_a_dead_source_costs_the_job_nothing_and_is_owned_up_to(start):
    run = start(job("init launch pause wait many pause"))
    run.source().kill()
    assert run.finish().report["verdict"] == "unqualified"
    assert "activities_lost" in run.notes and run.gpu["lost_records"] is None


def test_a_stalled_source_does_not_hold_up_the_job(start):
    run = start(job("init wait flood wait"))
    (source := run.source()).send_signal(signal.SIGSTOP)
    try:
        print(file=run.process.stdin, flush=True)
        assert run.process.stdout.readline() == "\n"
        assert source.status() == psutil.STATUS_STOPPED
    finally:
        source.kill()
    assert "activities_lost" in run.finish().notes


def test_descriptors_that_the_job_reuses_are_left_alone(start):
    assert "activities_lost" in start(job("init reuse_descriptors")).finish().notes


def test_a_missing_compiler_is_an_answer_and_no_exception(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    assert build.build(tmp_path / "library.so") == "cannot run no-such-compiler: No such file or directory"


def test_our_declarations_agree_with_nvidias():
    if not (headers := glob.glob("/usr/local/cuda*/**/include/cupti.h", recursive=True)):
        pytest.skip("needs the CUDA toolkit's headers")
    folders = [
        live_cupti.NATIVE,
        headers[0].removesuffix("cupti.h"),
        "/".join(headers[0].split("/")[:4]) + "/include",
    ]
    line = [
        "cc",
        "-fsyntax-only",
        *(f"-I{folder}" for folder in folders),
        live_cupti.ROOT / "fakes/cupti_abi.c",
    ]
    subprocess.run(line, check=True)
