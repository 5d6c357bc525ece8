"""Without a job, a long stream keeps a row for each process and little else. The streams are synthetic."""

from fakes.cluster import Crowd
from gpuwitness.analysis.measure import analysis as session
from gpuwitness.analysis.summary.build import build_report
from gpuwitness.units import SECOND


def test_residents_do_not_grow_with_each_newcomer_and_the_report_is_the_same(monkeypatch):
    frames = list(Crowd(30, lifetime_s=1, turns=2).frames())
    whole = build_report(session.Analysis.of(frames))
    monkeypatch.setattr(session, "_JOBLESS_NS", 3 * SECOND)
    analysis = session.Analysis.of(frames)
    (device,) = analysis.devices.values()
    assert max(map(len, device.traced.spans.values())) < 15 and len(device.process_list.memory_peaks) < 5
    assert build_report(analysis) == whole
