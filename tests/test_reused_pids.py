"""Real recordings in which two processes had the same pid."""

from pathlib import Path

import pytest

import gpuwitness
from tests.recordings import codes

DATA = Path(__file__).parent / "data" / "edges"


@pytest.mark.parametrize(
    ("name", "verdict", "reasons"),
    [
        ("neighbour-reuses-pid", "contended", {"other_process"}),
        ("neighbour-reuses-pid-in-namespace", "unqualified", {"identity_unproven"}),
        ("job-reuses-pid", "exclusive", set()),
    ],
)
def test_verdict(name, verdict, reasons):
    report = gpuwitness.load(DATA / f"{name}.gpuw")
    assert (report.verdict, codes(report)) == (verdict, reasons)
