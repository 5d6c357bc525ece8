"""A history's folder remembers its limits. The streams are synthetic."""

import os
import stat
import time

import pytest

from fakes.cluster import Crowd
from gpuwitness.storage.history.limits import GivenLimits
from gpuwitness.storage.history.segments import segments_in
from gpuwitness.units import SECOND
from tests.support.histories import write
from tests.support.serving import serving, until

DAY_NS = 86400 * SECOND


@pytest.fixture
def old(tmp_path):
    """A capture of ten days ago, in a history that keeps 90."""
    write(tmp_path / "history", Crowd(2).frames(), GivenLimits(None, 90 * DAY_NS))
    (segment,) = segments_in(tmp_path / "history")
    os.utime(segment.path, ns=(time.time_ns() - 10 * DAY_NS,) * 2)
    return segment.path


@pytest.mark.parametrize(
    ("options", "stays"), [((), True), (("--history-size", "1GiB"), True), (("--history-age", "7d"), False)]
)
def test_a_restart_removes_it_only_if_asked(old, tmp_path, options, stays):
    capture = Crowd(3).write(tmp_path / "crowd.gpuw")
    with serving("--replay", capture, "--speed", 50, "--history", old.parent, *options):
        until(lambda: [segment for segment in segments_in(old.parent) if segment.path != old])
    assert old.exists() == stays


@pytest.mark.parametrize("content", [None, b"damaged"], ids=["never stored", "damaged"])
def test_unknown_limits_are_wide_enough_for_the_files(old, content):
    limits = old.with_name(".limits")
    limits.write_bytes(content) if content else limits.unlink()
    (told,) = write(old.parent, Crowd(2).frames(), GivenLimits(None, None))
    assert old.exists() and "11 days, enough for the files that it has" in told


def test_sharing_opens_an_existing_history_to_the_group(old):
    write(old.parent, [], GivenLimits(None, None), shared=True)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (old.parent, old)] == [0o750, 0o640]
