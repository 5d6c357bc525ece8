"""A real kernel that fills the GPU, alone and beside a full load."""

import dataclasses
from collections import Counter
from functools import cache

import pytest
from msgspec.structs import replace

from fakes import paths
from gpuwitness.analysis.measure.kernels.preemption import Preemptions
from gpuwitness.analysis.measure.load.switch_costs import UNKNOWN_COSTS
from gpuwitness.evidence.machine import SelftestOutcome
from gpuwitness.storage.capture.reader import CaptureReader
from gpuwitness.units import US, format_duration
from tests.support.recordings import report_of, rows
from tests.support.reports import printed, reported, row_of

DATA = paths.DATA / "kernels"
ALONE, BESIDE = DATA / "long-kernel-alone.gpuw", DATA / "long-kernel-beside-matmul0.gpuw"


def job_in(path, without=()):
    with CaptureReader(path) as capture:
        frames = [
            replace(frame, records=[record for record in frame.records if not isinstance(record, without)])
            for frame in capture.frames()
        ]
    (job,) = rows(report_of(frames), "job")
    return job


@cache
def launch_alone_ns():
    kernel = job_in(ALONE).activity.kernels[0]
    return kernel.duration_ns / kernel.count


def test_a_kernel_that_was_never_preempted_has_its_duration():
    kernel = job_in(ALONE).activity.kernels[0]
    assert kernel.on_gpu_low_ns == kernel.on_gpu_ns == kernel.on_gpu_high_ns == kernel.duration_ns


@pytest.mark.parametrize("without", [(), SelftestOutcome], ids=["after selftest", "without selftest"])
def test_a_preempted_kernel_has_its_time_alone(without):
    job = job_in(BESIDE, without)
    kernel, other = job.activity.kernels
    alone_ns = kernel.count * launch_alone_ns()
    assert kernel.preemptions > kernel.count / 2
    assert kernel.on_gpu_ns == pytest.approx(alone_ns, rel=0.01)
    assert kernel.on_gpu_low_ns < alone_ns < kernel.on_gpu_high_ns
    assert job.busy_ns == pytest.approx(kernel.on_gpu_ns + other.on_gpu_ns, abs=US)
    assert job.busy_low_ns < alone_ns + other.duration_ns < job.busy_high_ns


def test_the_stays_show_the_cost_even_with_no_clean_launch(monkeypatch):
    cost = Preemptions.cost
    monkeypatch.setattr(Preemptions, "cost", lambda self, _, *rest: cost(self, (), *rest))
    kernel = job_in(BESIDE).activity.kernels[0]
    assert kernel.on_gpu_ns == pytest.approx(kernel.count * launch_alone_ns(), rel=0.01)


def test_a_launch_is_held_against_the_clean_ones_of_its_own_size():
    """Synthetic: the model says 150 µs, and the clean launches of 1 ms say 170 µs."""
    costs = dataclasses.replace(UNKNOWN_COSTS, entry_ns=60 * US, exit_ns=10 * US)
    preemptions = Preemptions(Counter({(1170, 1): 1}), timed=1, saving_ns=40 * US)
    assert preemptions.cost({100, 1000, 5000}, None, costs).likely_ns == 170 * US
    assert preemptions.cost({100, 5000}, None, costs).likely_ns == 150 * US


def test_the_bounds_are_in_json_text_and_page(tmp_path):
    kernel = row_of(reported(BESIDE), 994)["activity"]["kernels"][0]
    bounds = f"{format_duration(kernel['on_gpu_low_ns'])} to {format_duration(kernel['on_gpu_high_ns'])}"
    assert bounds in printed(BESIDE)
    printed(BESIDE, "--html", tmp_path / "page.html")
    assert bounds in (tmp_path / "page.html").read_text(encoding="utf-8")
