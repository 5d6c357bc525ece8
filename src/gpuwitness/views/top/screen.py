"""Shows the live view through curses, which sends the terminal only what has changed."""

import curses
import os
from contextlib import suppress
from functools import cache
from itertools import count

from rich.color import Color, ColorSystem
from rich.style import Style

from gpuwitness.errors import GpuwitnessError
from gpuwitness.views.top.app import Top

_WAIT_MS, _ESCAPE_MS = 200, 25
_NAMES: dict[int | str, str] = {
    curses.KEY_UP: "up",
    curses.KEY_DOWN: "down",
    curses.KEY_LEFT: "left",
    curses.KEY_RIGHT: "right",
    curses.KEY_PPAGE: "pageup",
    curses.KEY_NPAGE: "pagedown",
    curses.KEY_HOME: "home",
    curses.KEY_END: "end",
    curses.KEY_F1: "f1",
    curses.KEY_BACKSPACE: "backspace",
    "\x7f": "backspace",
    "\b": "backspace",
    "\n": "enter",
    "\x1b": "escape",
    "\x15": "ctrl+u",
}
_pairs = count(1)


def show(top: Top) -> None:
    """Runs until the user quits, also with Ctrl-C."""
    try:
        curses.setupterm()
    except curses.error as error:
        raise GpuwitnessError(f"{error}; set TERM=xterm-256color, or use --once") from error
    with top.reading(), suppress(KeyboardInterrupt):
        curses.wrapper(_run, top)


def _run(window: "curses.window", top: Top) -> None:
    curses.set_escdelay(_ESCAPE_MS)
    window.timeout(_WAIT_MS)
    for setting in (curses.use_default_colors, lambda: curses.curs_set(0)):
        with suppress(curses.error):  # not every terminal has it
            setting()
    key: int | str | None = curses.KEY_RESIZE
    while not top.has_quit:
        if top.update() or key is not None:
            _paint(window, top)
        try:
            key = window.get_wch()
        except curses.error:
            key = None
        else:
            top.press(_NAMES.get(key, key if isinstance(key, str) else ""))


def _paint(window: "curses.window", top: Top) -> None:
    height, width = window.getmaxyx()
    window.erase()
    for y, line in enumerate(top.lines(width, height)):
        window.move(y, 0)
        with suppress(curses.error):  # it cannot move on from the screen's last cell
            for text, style, _ in line:
                window.addstr(text, _attributes(style or Style()))
    window.refresh()


@cache
def _attributes(style: Style) -> int:
    shapes = (curses.A_BOLD, style.bold), (curses.A_DIM, style.dim), (curses.A_REVERSE, style.reverse)
    attributes = sum(attribute for attribute, is_on in shapes if is_on)
    if (style.color or style.bgcolor) and _has_colours() and (pair := next(_pairs)) < curses.COLOR_PAIRS:
        curses.init_pair(pair, _number(style.color), _number(style.bgcolor))
        attributes |= curses.color_pair(pair)
    return attributes


def _has_colours() -> bool:
    return curses.has_colors() and not os.environ.get("NO_COLOR")


def _number(colour: Color | None) -> int:
    if colour is None:
        return -1
    system = ColorSystem.EIGHT_BIT if curses.COLORS >= 256 else ColorSystem.STANDARD
    return (colour.downgrade(system).number or 0) % curses.COLORS
