"""The live view's state and keys, and a thread that reads the feed. `screen` shows it on a terminal."""

import math
import textwrap
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.segment import Segment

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
_MOVES = {"up": -1, "k": -1, "down": 1, "j": 1, "pageup": -10, "pagedown": 10, "home": -(10**6), "end": 10**6}
_SORTS = {"left": -1, "<": -1, "right": 1, ">": 1, "s": 1}
_LATE_NS = 700 * MS
"""With an interval of 1 s, the screen is marked as stale within 2 s of its last update."""


class Top:
    """The full-screen view of a feed. A key is a character, or a name such as "up" or "escape"."""

    TITLE = "gpuwitness top"

    def __init__(
        self,
        feed: Iterable[Snapshot | None],
        look: Look,
        is_replay: bool = False,
        interval_ns: int = SECOND,
        clock: Callable[[], int] = time.monotonic_ns,
    ) -> None:
        self.latest: Picture | None = None
        self.has_ended = self.has_quit = False
        self._feed, self._look, self._is_replay = feed, look, is_replay
        self._clock, self._heard_ns = clock, clock()
        # The load samples are fetched once a second, so an update can wait for the next whole second.
        self._stale_after_ns = math.ceil(interval_ns / SECOND) * SECOND + _LATE_NS
        self._stale_s = 0
        """The age of the latest snapshot once the next is overdue, and else 0."""
        self._view = View()
        self._shown: Picture | None = None
        self._shows_end = self._is_paused = self._is_helping = self._is_typing = False
        self._failure: Exception | None = None

    @contextmanager
    def reading(self) -> Iterator[None]:
        """A failure of the feed makes the view quit, and is raised here."""
        (reader := threading.Thread(target=self._read, daemon=True)).start()
        try:
            yield
        finally:
            self.has_quit = True
            reader.join()
        if self._failure:
            raise self._failure

    def update(self) -> bool:
        """Says whether anything is new. Call it regularly, since a feed that hangs says nothing."""
        before, age_ns = (id(self._shown), self._stale_s, self._shows_end), self._clock() - self._heard_ns
        is_stale = self.latest and not self._is_replay and age_ns > self._stale_after_ns
        self._stale_s, self._shows_end = round(age_ns / SECOND) if is_stale else 0, self.has_ended
        self._shown = self._shown if self._is_paused else self.latest
        return before != (id(self._shown), self._stale_s, self._shows_end)

    def press(self, key: str) -> None:
        if self._is_typing:
            return self._type(key)
        match key:
            case "q":
                self.has_quit = True
            case "/":
                self._is_typing, self._is_helping = True, False
            case "?" | "h" | "f1":
                self._is_helping = not self._is_helping
            case " " | "p":
                self._is_paused, self._shown = not self._is_paused, self.latest
            case "escape":
                self._view.words, self._is_helping = self._view.words * self._is_helping, False
            case "r":
                self._view.descending = not self._view.descending
            case _ if self._shown and key in _MOVES:
                self._view.move(self._view.arrange(self._shown.rows), _MOVES[key])
            case _ if self._shown and key in _SORTS:
                columns = loads.columns_for(self._shown.rows, len(self._shown.snapshot.gpus))
                now = columns.index(self._view.column) if self._view.column in columns else 0
                self._view.sort_by(columns[(now + _SORTS[key]) % len(columns)])
        return None

    def lines(self, width: int, height: int) -> list[Line]:
        if self._is_helping:
            body = self._help(width)
        elif self._shown:
            body = Layout(self._shown, self._view, self._look, width).lines(height - 2)
            if self._stale_s:
                body = [[Segment(part.text, DIM) for part in line] for line in body]
        else:
            body = [[Segment("Measuring the first interval.", DIM)]]
        body = (body + [[]] * height)[: max(0, height - 2)]
        lines = [self._heading(width), *body, self._footer()][:height]
        return [Segment.adjust_line_length(line, width, pad=False) for line in lines]

    def _type(self, key: str) -> None:
        self._is_typing = key not in ("enter", "escape")
        if key in ("escape", "ctrl+u"):
            self._view.words = ""
        elif key == "backspace":
            self._view.words = self._view.words[:-1]
        elif len(key) == 1 and key.isprintable():
            self._view.words += key

    def _read(self) -> None:
        """A pause holds a replay. A live feed goes on behind it, so that no history is lost."""
        board = Board()
        try:
            for snapshot in self._feed:
                while self._is_replay and self._is_paused and not self.has_quit:
                    time.sleep(0.05)
                if self.has_quit:
                    return
                if snapshot:
                    self._heard_ns = self._clock()
                    self.latest = board.add(snapshot)
        except Exception as failure:
            self._failure, self.has_quit = failure, True
        self.has_ended = True

    def _heading(self, width: int) -> Line:
        states = {"REPLAY": self._is_replay, "ENDED": self._shows_end, "PAUSED": self._is_paused}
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
