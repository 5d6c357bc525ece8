"""The Textual app: keys, and a thread that reads the feed. `layout` decides what is drawn."""

import asyncio
import math
import signal
import textwrap
import threading
import time
from collections.abc import Callable, Iterable
from typing import ClassVar

from rich.segment import Segment
from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from gpuwitness.report.snapshot import Snapshot
from gpuwitness.units import MS, SECOND
from gpuwitness.views import loads
from gpuwitness.views.terminal import printable
from gpuwitness.views.top.board import Board, Picture
from gpuwitness.views.top.help import HELP
from gpuwitness.views.top.layout import Layout
from gpuwitness.views.top.look import BOLD, DIM, PLAIN, REVERSE, WARNING, Line, Look
from gpuwitness.views.top.view import View

_KEYS = {"q": "quit", "?": "help", "/": "filter", "< >": "sort", "r": "reverse", "space": "pause"}
_TYPING_KEYS = {"enter": "keep the filter", "escape": "drop it"}
_LATE_NS, _CHECK_S = 700 * MS, 0.2
"""With an interval of 1 s, these mark the screen as stale within 2 s of its last update."""


class News(Message):
    """The reader has a new picture, or has ended. At most one waits, however fast a replay is."""


class Canvas(Widget):
    """Repaints only the lines that have changed."""

    class Resized(Message):
        """The lines must be laid out again."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: list[Line] = []

    def paint(self, lines: list[Line]) -> None:
        before, self._lines = self._lines, lines
        for y in range(self.size.height):
            if before[y : y + 1] != lines[y : y + 1]:
                self.refresh(Region(0, y, self.size.width, 1))

    def render_line(self, y: int) -> Strip:
        line = Strip(self._lines[y] if y < len(self._lines) else [])
        return line.adjust_cell_length(self.size.width, PLAIN)

    def on_resize(self, _: events.Resize) -> None:
        self.post_message(self.Resized())


class Top(App[None]):
    """The full-screen view of a feed."""

    TITLE = "gpuwitness top"
    ENABLE_COMMAND_PALETTE = False
    CSS = """
    Screen { overflow: hidden; }
    Canvas { height: 1fr; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q", "quit"),
        Binding("ctrl+c", "quit", priority=True),
        Binding("ctrl+z", "suspend_process"),
        Binding("question_mark,h,f1", "help"),
        Binding("space,p", "pause"),
        Binding("escape", "dismiss"),
        Binding("left,less_than_sign", "sort(-1)"),
        Binding("right,greater_than_sign,s", "sort(1)"),
        Binding("r", "reverse"),
        Binding("up,k", "move(-1)"),
        Binding("down,j", "move(1)"),
        Binding("pageup", "move(-10)"),
        Binding("pagedown", "move(10)"),
        Binding("home", "move(-1000000)"),
        Binding("end", "move(1000000)"),
    ]

    def __init__(
        self,
        feed: Iterable[Snapshot | None],
        look: Look,
        is_replay: bool = False,
        interval_ns: int = SECOND,
        clock: Callable[[], int] = time.monotonic_ns,
    ) -> None:
        super().__init__(ansi_color=True)
        self._feed, self._look, self._is_replay = feed, look, is_replay
        self._clock, self._heard_ns = clock, clock()
        # The load samples are fetched once a second, so an update can wait for the next whole second.
        self._stale_after_ns = math.ceil(interval_ns / SECOND) * SECOND + _LATE_NS
        self._stale_s = 0
        """The age of the latest snapshot once the next is overdue, and else 0."""
        self._canvas = Canvas()
        self._view = View()
        self._shown: Picture | None = None
        self.latest: Picture | None = None
        self._is_paused = self._is_helping = self._is_typing = False
        self._has_news = self._has_ended = False
        self._failure: Exception | None = None
        self._stopping = threading.Event()
        self._reader = threading.Thread(target=self._read, daemon=True)

    def show(self) -> int:
        """Runs until the user quits. The mouse stays the terminal's, so that text can be copied."""
        try:
            self.run(mouse=False)
        finally:
            self._stopping.set()
            if self._reader.is_alive():
                self._reader.join()
        if self._failure:
            raise self._failure
        return self.return_code or 0

    def compose(self) -> ComposeResult:
        yield self._canvas

    def on_mount(self) -> None:
        self._reader.start()
        self.set_interval(_CHECK_S, self._check_age)
        self.app_resume_signal.subscribe(self, lambda _: self._canvas.refresh())
        if not self.is_headless:  # or `kill` would leave the terminal unusable
            loop = asyncio.get_running_loop()
            loop.add_signal_handler(signal.SIGTERM, self.exit, None, 128 + signal.SIGTERM)

    def on_unmount(self) -> None:
        self._stopping.set()

    def on_canvas_resized(self) -> None:
        self._draw()

    def on_news(self) -> None:
        self._has_news = False
        if self._failure:
            self.exit()
        self._check_age()
        if not self._is_paused:
            self._shown = self.latest
            self._draw()

    async def on_event(self, event: events.Event) -> None:
        """The filter takes its keys here. An `Input` gets the focus too late for a fast typist."""
        if self._is_typing and isinstance(event, events.Key) and event.key not in ("ctrl+c", "ctrl+z"):
            self._type(event)
        elif self._is_typing and isinstance(event, events.Paste):
            self._view.words += event.text
        elif isinstance(event, events.Key) and event.character == "/":
            self._is_typing, self._is_helping = True, False
        else:
            return await super().on_event(event)
        return self._draw()

    def action_dismiss(self) -> None:
        if not self._is_helping:
            self._view.words = ""
        self._is_helping = False
        self._draw()

    def action_help(self) -> None:
        self._is_helping = not self._is_helping
        self._draw()

    def action_pause(self) -> None:
        self._is_paused, self._shown = not self._is_paused, self.latest
        self._draw()

    def action_sort(self, steps: int) -> None:
        if self._shown:
            columns = loads.columns_for(self._shown.rows, len(self._shown.snapshot.gpus))
            now = columns.index(self._view.column) if self._view.column in columns else 0
            self._view.sort_by(columns[(now + steps) % len(columns)])
            self._draw()

    def action_reverse(self) -> None:
        self._view.descending = not self._view.descending
        self._draw()

    def action_move(self, steps: int) -> None:
        if self._shown:
            self._view.move(self._view.arrange(self._shown.rows), steps)
            self._draw()

    def _type(self, key: events.Key) -> None:
        self._is_typing = key.key not in ("enter", "escape")
        if key.key in ("escape", "ctrl+u"):
            self._view.words = ""
        elif key.key == "backspace":
            self._view.words = self._view.words[:-1]
        elif key.is_printable:
            self._view.words += key.character or ""

    def _read(self) -> None:
        """A pause holds a replay. A live feed goes on behind it, so that no history is lost."""
        board = Board()
        try:
            for snapshot in self._feed:
                while self._is_replay and self._is_paused and not self._stopping.wait(0.05):
                    pass
                if self._stopping.is_set():
                    return
                if snapshot:
                    self._heard_ns = self._clock()
                    self.latest = board.add(snapshot)
                    self._announce()
        except Exception as failure:  # raised once the terminal is restored
            self._failure = failure
        self._has_ended = True
        self._announce()

    def _announce(self) -> None:
        if not self._has_news:
            self._has_news = True
            self.post_message(News())

    def _check_age(self) -> None:
        """On the app's own timer, since a feed that hangs says nothing."""
        age_ns = self._clock() - self._heard_ns
        is_stale = self.latest and not self._is_replay and age_ns > self._stale_after_ns
        if (stale_s := round(age_ns / SECOND) if is_stale else 0) != self._stale_s:
            self._stale_s = stale_s
            self._draw()

    def _draw(self) -> None:
        width, height = self._canvas.size
        if self._is_helping:
            body = self._help(width)
        elif self._shown:
            body = Layout(self._shown, self._view, self._look, width).lines(height - 2)
            if self._stale_s:
                body = [[Segment(part.text, DIM) for part in line] for line in body]
        else:
            body = [[Segment("Measuring the first interval.", DIM)]]
        body = (body + [[]] * height)[: max(0, height - 2)]
        self._canvas.paint([self._heading(width), *body, self._footer()])

    def _heading(self, width: int) -> Line:
        states = {"REPLAY": self._is_replay, "ENDED": self._has_ended, "PAUSED": self._is_paused}
        state = "".join(f" {word} " for word, holds in states.items() if holds)
        stale = f" STALE: no update for {self._stale_s} s " if self._stale_s else ""
        where = loads.heading(self._shown.snapshot) if self._shown else ""
        return [
            Segment(f"{self.TITLE}  ", BOLD),
            Segment(self._look.fit(where, width - len(self.TITLE) - 2 - len(stale + state)), PLAIN),
            Segment(stale, WARNING + BOLD + REVERSE),
            Segment(state, REVERSE),
        ]

    def _footer(self) -> Line:
        line = []
        if self._view.words or self._is_typing:
            words = self._look.text(printable(self._view.words)) + ("_" if self._is_typing else "")
            line += [Segment(f" /{words} ", REVERSE), Segment(" ", PLAIN)]
        for key, meaning in (_TYPING_KEYS if self._is_typing else _KEYS).items():
            line += [Segment(key, BOLD), Segment(f" {meaning}   ", DIM)]
        return line

    def _help(self, width: int) -> list[Line]:
        """What is wrong with the evidence comes first, with its remedy."""
        snapshot = self._shown.snapshot if self._shown else None
        reasons = [*snapshot.reasons, *snapshot.notes] if snapshot else []
        texts = (self._look.text(printable(f"* {each.message} {each.remedy}")) for each in reasons)
        lines = [line for text in texts for line in textwrap.wrap(text, max(width, 10))] + HELP.splitlines()
        return [[Segment(line, BOLD if line.isalpha() else PLAIN)] for line in lines]
