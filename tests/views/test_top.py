"""The app, with scripted keys. UPDATE_SCREENS=1 rewrites the expected screens, which are synthetic."""

import os
import queue
import time
from functools import cache

import pytest
from msgspec.structs import replace

from fakes import paths
from fakes.cluster import Crowd
from gpuwitness.errors import GpuwitnessError
from gpuwitness.pipelines.monitor.feeds import snapshots_of
from gpuwitness.pipelines.monitor.snapshots import Snapshotter
from gpuwitness.report import Reason
from gpuwitness.units import MS, SECOND
from gpuwitness.views.top import graph
from gpuwitness.views.top.app import Top
from gpuwitness.views.top.board import Board
from gpuwitness.views.top.layout import Layout
from gpuwitness.views.top.look import INKS, Look
from gpuwitness.views.top.view import View

SCREENS = paths.DATA / "screens"
FEW, MANY = Crowd(14, seats=4, lifetime_s=10), Crowd(4, gpus=8, seats=25)
COLOUR, ASCII = Look(), Look(colour=False, unicode=False)


@pytest.fixture(autouse=True)
def _utc(monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@cache
def snapshots(crowd):
    """With made-up loads, so that a better estimate does not change the screens."""
    stream = list(snapshots_of(crowd.frames(), Snapshotter(SECOND)))[: crowd.seconds - 1]
    for second, snapshot in enumerate(stream, 1):
        for gpu in snapshot.gpus:
            gpu.load_percent, gpu.switching_percent = 82, 2
            gpu.processes.sort(key=lambda row: row.pid)
            for row in gpu.processes:
                load = 80 * crowd.share((row.pid - 1000) % crowd.seats)
                row.load_percent, row.load_low_percent, row.load_high_percent = load, 0.95 * load, 1.05 * load
                row.total_busy_ns = round(second * SECOND * load / 100)
    return stream


class Terminal:
    """Runs the app through a script of keys, snapshots, sizes and waits, and keeps each screen."""

    def __init__(self, *script, look=COLOUR, size=(80, 24), **options):
        self._queue, self.screens, self._now_ns = queue.Queue(), [], 0
        self.app = Top(self._feed(), look, clock=lambda: self._now_ns, **options)
        with self.app.reading():
            for step in script:
                if isinstance(step, str):
                    for key in step.split():
                        self.app.press(" " if key == "space" else key)
                elif isinstance(step, tuple):
                    size = step
                elif isinstance(step, int):
                    self._now_ns += step
                else:
                    for snapshot in step:
                        self._queue.put(snapshot)
                    self._queue.join()
                self.app.update()
                self.screens.append(
                    ["".join(part.text for part in line).rstrip() for line in self.app.lines(*size)]
                )
            self._queue.put("stop")

    def _feed(self):
        for snapshot in iter(self._queue.get, "stop"):
            yield snapshot
            self._queue.task_done()


def pids(screen):
    header = next(line for line in screen if "COMMAND" in line)
    end = header.index("PID") + 3
    return [
        int(pid) for line in screen[screen.index(header) + 1 : -2] if (pid := line[end - 4 : end]).isdigit()
    ]


def lines_of(some, width=100, height=22):
    board = Board()
    picture = [board.add(snapshot) for snapshot in some][-1]
    return [
        "".join(part.text for part in line) for line in Layout(picture, View(), COLOUR, width).lines(height)
    ]


@pytest.mark.parametrize(
    ("name", "crowd", "keys", "look"),
    [
        ("one-gpu", FEW, "", COLOUR),
        ("ascii", FEW, "", ASCII),
        ("eight-gpus", MANY, "down down", Look(colour=False)),
        ("help", FEW, "?", ASCII),
    ],
)
def test_screen(name, crowd, keys, look):
    text = "\n".join(Terminal(snapshots(crowd), keys, look=look).screens[-1]) + "\n"
    if os.environ.get("UPDATE_SCREENS"):
        (SCREENS / f"{name}.txt").write_text(text, encoding="utf-8")
    assert text == (SCREENS / f"{name}.txt").read_text(encoding="utf-8")
    assert look.unicode or text.isascii()


def test_a_screen_without_updates_is_marked_within_two_seconds():
    first, second = snapshots(FEW)[:2]
    screens = Terminal([first], 1300 * MS, 450 * MS, 5 * SECOND, [second]).screens
    marks = [screen[0].partition("STALE: ")[2] for screen in screens]
    assert marks == ["", "", "no update for 2 s", "no update for 7 s", ""]


def test_a_screen_is_not_stale_before_its_interval_is_over():
    _, waiting, late = Terminal(snapshots(FEW)[:1], 10 * SECOND, SECOND, interval_ns=10 * SECOND).screens
    assert "STALE" not in waiting[0] and "STALE" in late[0]


def test_a_replay_is_never_stale():
    assert "STALE" not in Terminal(snapshots(FEW)[:1], 60 * SECOND, is_replay=True).screens[-1][0]


def test_sorting():
    _, by_memory, turned = map(pids, Terminal(snapshots(FEW)[:3], "right right right", "r").screens)
    assert by_memory == [1003, 1002, 1001, 1000] == turned[::-1]


def test_filtering():
    screens = Terminal(
        snapshots(MANY), "/ g p u 3 space 3 f 9 x backspace enter", "/ q enter", "escape"
    ).screens
    assert sorted(pids(screens[1])) == [MANY.pid(3, seat) for seat in range(1, 25, 4)]
    assert "/gpu3 3f9" in screens[1][-1]
    assert any("No process matches" in line for line in screens[2])
    assert screens[3] == screens[0]


def test_a_pause_holds_the_screen_and_loses_no_history():
    stream = snapshots(FEW)
    _, paused, later, resumed = Terminal(stream[:2], "space", stream[2:], "space").screens
    assert "PAUSED" in paused[0] and later == paused
    assert resumed == Terminal(stream).screens[0]


def test_every_row_can_be_reached_and_the_screen_can_shrink():
    screens = Terminal(snapshots(MANY), "end", (20, 5), (1, 1), (80, 24), "home").screens
    assert screens[1][-2].startswith("208/208") and screens[4] == screens[1]
    assert screens[5] == screens[0]


def test_a_failure_of_the_feed_ends_the_app_and_is_raised():
    def feed():
        yield None
        raise GpuwitnessError("gone")

    app = Top(feed(), COLOUR)
    with pytest.raises(GpuwitnessError, match="gone"), app.reading():
        while not app.has_quit:
            time.sleep(0.01)


def test_a_process_that_has_ended_stays_for_a_moment():
    stream = list(snapshots_of(Crowd(20, lifetime_s=10).frames(), Snapshotter(SECOND)))
    assert any("1002" in line and "ended" in line for line in lines_of(stream[:13]))
    assert not any("1002" in line for line in lines_of(stream[:19]))


def test_names_and_warnings_are_shown_and_not_obeyed():
    snapshot = snapshots(FEW)[1]
    gpu = snapshot.gpus[0]
    row = replace(gpu.processes[0], command=["\x1b[2J[bold]\n", "字" * 200], user="\x1b]0;")
    reasons = [Reason("sampled_only", "No trace \x07.", "")]
    text = "".join(lines_of([replace(snapshot, gpus=[replace(gpu, processes=[row])], reasons=reasons)]))
    assert text.isprintable() and "\\x1b[2J[bold]\\n" in text and "No trace" in text


def test_the_graph_stacks_to_an_eighth_of_a_cell():
    lower, upper = INKS[:2]
    cells = [line[-1] for line in graph.graph([((lower, 37.5), (upper, 18.75))], 10, 4, COLOUR)][::-1]
    drawn = [(cell.text, *(c and c.name for c in (cell.style.color, cell.style.bgcolor))) for cell in cells]
    assert drawn == [
        ("█", lower.colour, lower.colour),
        ("▄", lower.colour, upper.colour),
        ("▂", upper.colour, None),
        (" ", None, None),
    ]
