"""`bench`, `compare` and `do_bench`, with real sources on a synthetic GPU."""

import itertools
import subprocess
import time
from types import SimpleNamespace

import msgspec
import pytest

import gpuwitness
from fakes import live
from fakes.cuda import FakeCuda
from gpuwitness.pipelines.bench import observer
from gpuwitness.report.timing import SavedTimings
from gpuwitness.units import US
from tests.support.manual import examples


@pytest.fixture
def cuda(tmp_path, monkeypatch):
    for name, value in live.environment(tmp_path).items():
        monkeypatch.setenv(name, value)
    live.install(monkeypatch.setattr)
    fake = FakeCuda()
    monkeypatch.setattr("gpuwitness.api.bench.Cuda", lambda: fake)
    live.take_or_leave()
    yield fake
    if observer._shared:
        observer._shared.close()


def work(us):
    def function():
        end_ns = time.monotonic_ns() + us * US
        while time.monotonic_ns() < end_ns:
            pass

    return function


def test_a_timing_its_text_and_its_file(cuda):
    result = gpuwitness.bench(work(500), name="half", stream=SimpleNamespace(cuda_stream=7))
    assert 500 * US <= result.low_ns <= result.median_ns <= result.high_ns < 700 * US
    assert result.clean_count == result.count == len(result.samples) <= cuda.cleared
    assert str(result).startswith("half\n  Time:   5") and "were clean" in str(result)
    assert (cuda.streams, cuda.events, cuda.allocated) == ({7}, {}, {})
    saved = msgspec.json.decode(msgspec.json.encode(SavedTimings(1, [result])), type=SavedTimings)
    assert saved.timings[0].samples == result.samples


def test_one_observer_serves_many_and_survives_a_failing_function(cuda):
    gpuwitness.bench(work(100), seconds=0.05)
    first, calls = observer._shared, iter(range(20))
    with pytest.raises(StopIteration):
        gpuwitness.bench(lambda: next(calls))
    assert (cuda.events, cuda.allocated) == ({}, {})
    assert gpuwitness.bench(work(100), seconds=0.05).median_ns and observer._shared is first


def test_a_visitors_switches_drop_calls(cuda):
    gpuwitness.bench(work(100), seconds=0.05)
    calls = itertools.count()

    def visited_once():
        if next(calls) == 8:
            subprocess.run(live.job(0.05), check=True)
        work(2000)()

    result = gpuwitness.bench(visited_once, warmup=0)
    assert max(result.samples, key=lambda each: each.duration_ns).disturbance
    assert "1 call had a context switch, because of python" in str(result)


def test_work_on_another_stream_is_timed_from_the_host(cuda):
    result = gpuwitness.bench(lambda: setattr(cuda, "stray_s", 0.002), seconds=0.3)
    assert (result.timer, result.median_ns > 2000 * US, "from the host" in str(result)) == (
        "host",
        True,
        True,
    )


def test_the_compare_command_reads_saved_timings(cuda, tmp_path):
    for us in (300, 900):
        saved = SavedTimings(1, [gpuwitness.bench(work(us), seconds=0.3)])
        (tmp_path / f"{us}.json").write_bytes(msgspec.json.encode(saved))
    files = [str(tmp_path / f"{us}.json") for us in (300, 900)]
    statuses = [
        live.gpuwitness(tmp_path, "compare", *pair, "--assume", "same-clocks").returncode
        for pair in (files, files[::-1])
    ]
    assert statuses == [1, 0]


def test_compare(cuda):
    found = gpuwitness.compare(work(300), work(600), seconds=0.5)
    assert (found.verdict, found.low <= found.ratio <= found.high) == ("slower", True)
    assert found.ratio == pytest.approx(2, rel=0.2) and "SLOWER: candidate takes +" in str(found)


def test_do_bench_answers_as_tritons_does(cuda):
    tensor, seen = SimpleNamespace(grad=1), set()

    def backward():
        seen.add(tensor.grad)
        tensor.grad = 1
        work(500)()

    middle, low, high = gpuwitness.do_bench(backward, grad_to_none=[tensor], quantiles=(0.5, 0.2, 0.8))
    assert (0.5 <= low <= middle <= high, middle < 0.7, seen) == (True, True, {None})
    assert type(gpuwitness.do_bench(work(50), rep=1, quantiles=[0.5])) is float
    assert type(gpuwitness.do_bench(work(50), rep=1, return_mode="all")) is list


def test_without_any_evidence_it_still_times(cuda, monkeypatch):
    monkeypatch.setattr("gpuwitness.sources.platforms.plan", lambda _: [])
    result = gpuwitness.bench(work(500))
    assert (result.median_ns, result.reasons[0].code) == (None, "no_gpu")
    assert "nothing is vouched for. The median of all calls is 5" in str(result)
    assert gpuwitness.compare(work(50), work(50)).verdict == "unknown"
    with pytest.warns(UserWarning, match="vouches for no call"):
        assert gpuwitness.do_bench(work(500), return_mode="min") >= 0.5


@pytest.mark.parametrize("options", [{"seconds": 0}, {"warmup": -1}, {"timer": "cpu"}])
def test_bad_arguments(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        gpuwitness.bench(print, **options)


def test_the_manuals_comparison(cuda, capsys):
    exec(examples("bench.md")[1], {"gpuwitness": gpuwitness, "baseline": work(300), "candidate": work(600)})
    assert capsys.readouterr().out.startswith("slower ")
