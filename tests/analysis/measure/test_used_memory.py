"""Synthetic polls of the used memory, beside one listed process of 500 MiB."""

import pytest

from gpuwitness.analysis.measure.copies.used_memory import UsedMemory
from gpuwitness.analysis.measure.process_table import Owner
from gpuwitness.evidence.processes import Holder
from gpuwitness.intervals import Interval
from gpuwitness.units import MS, SECOND

LATER = Interval(SECOND, 2 * SECOND)


def after(*polls, used_at_first=500):
    """Each poll is its time in ms from the start of `LATER`, and the listed and the used MiB."""
    memory = UsedMemory()
    for t_ms, listed, used in [(-900, 500, used_at_first), *polls]:
        when = Interval(LATER.start_ns + (t_ms - 20) * MS, LATER.start_ns + t_ms * MS)
        memory.add_lists({Owner(1): Holder(1, ("compute",), listed << 20)} if listed else {}, when)
        memory.add_used([used << 20], when)
    return memory


@pytest.mark.parametrize(
    ("polls", "unexplained_ms"),
    [
        pytest.param([(100, 500, 1500), (120, 1000, 1500)], [], id="the lists follow a rise"),
        pytest.param([(100, 0, 1000), (120, 0, 500)], [], id="the used memory follows one who leaves"),
        pytest.param([(100, 500, 500)], [100], id="a fall that no list shows"),
        pytest.param([(100, 500, 1500), (160, 0, 1000)], [100], id="a rise as the listed process leaves"),
    ],
)
def test_unexplained_changes(polls, unexplained_ms):
    changes = after(*polls, used_at_first=1000).unexplained_changes(LATER)
    assert [(each.end_ns - LATER.start_ns) // MS for each in changes] == unexplained_ms


@pytest.mark.parametrize(
    ("polls", "used_at_first", "expected"),
    [
        pytest.param([(100, 500, 1000), (120, 1000, 1000)], 500, False, id="listed by the next poll"),
        pytest.param([(100, 0, 500), (400, 0, 0)], 500, False, id="freed slowly after leaving"),
        pytest.param([(100, 500, 1000), (200, 1000, 1500)], 500, True, id="just before a listed rise"),
        pytest.param([(100, 500, 1500)], 1000, True, id="beside an earlier unlisted holder"),
        pytest.param([(100, 500, 518), (200, 500, 500)], 500, True, id="killed while creating its context"),
        pytest.param([(100, 520, 520)], 500, False, id="a small allocation of the listed process"),
        pytest.param([(0, 0, 0), (100, 0, 18), (160, 16, 24)], 500, False, id="listed soon after it began"),
        pytest.param([(0, 0, 0), (100, 0, 18), (600, 16, 24)], 500, True, id="another is listed much later"),
    ],
)
def test_unlisted_newcomer(polls, used_at_first, expected):
    assert after(*polls, used_at_first=used_at_first).may_have_unlisted_newcomer(LATER) is expected


@pytest.mark.parametrize(
    ("polls", "expected"),
    [
        pytest.param([(500, 500, 500)], True, id="only its going shows"),
        pytest.param([(20, 500, 1500), (500, 500, 1000)], False, id="its coming shows too"),
        pytest.param([(9000, 500, 500)], True, id="it goes just before the lists are read"),
        pytest.param([(100, 500, 500)], False, id="it computes on after the fall"),
        pytest.param([(12000, 500, 500)], False, id="it stays long enough to be listed"),
        pytest.param([(500, 0, 500)], False, id="a listed process leaves"),
    ],
)
def test_hidden_replacement(polls, expected):
    stays = Interval(LATER.start_ns, LATER.start_ns + 450 * MS)
    assert after(*polls, used_at_first=1000).may_hide_replacement(stays) is expected
