"""What the terminal can draw, and how each process is told from the next."""

import locale
import os
import sys
from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from rich.style import Style

from gpuwitness.views.terminal import for_encoding

Line = list[Segment]

PLAIN, BOLD, DIM, REVERSE = Style(), Style(bold=True), Style(dim=True), Style(reverse=True)
GOOD, WARNING = Style(color="green"), Style(color="yellow")


class Ink(NamedTuple):
    """Without colours or block characters, the letter has to tell processes apart."""

    colour: str
    letter: str


INKS = tuple(
    Ink(f"color({number})", letter)
    for number, letter in zip((33, 214, 41, 170, 44, 203, 185, 99), "#o+x*=%@", strict=True)
)
OVERHEAD = Ink("color(244)", ":")
UNKNOWN = Ink("color(239)", "?")


class Look(NamedTuple):
    """The terminal's colours and characters."""

    colour: bool = True
    unicode: bool = True

    @classmethod
    def of_terminal(cls, ascii_only: bool = False) -> "Look":
        """Python writes UTF-8 even in the C locale, so the locale is asked as well."""
        names = sys.stdout.encoding, locale.nl_langinfo(locale.CODESET)
        encodings = {name.lower().replace("-", "") for name in names}
        return cls(not os.environ.get("NO_COLOR"), not ascii_only and encodings == {"utf8"})

    @property
    def blocks(self) -> bool:
        return self.colour and self.unicode

    def swatch(self, ink: Ink) -> Segment:
        is_block = self.blocks and ink != UNKNOWN
        return Segment("■" if is_block else ink.letter, Style(color=ink.colour) if self.colour else PLAIN)

    def text(self, text: str) -> str:
        return text if self.unicode else for_encoding(text, "ascii")

    def fit(self, text: str, width: int, right: bool = False) -> str:
        """Exactly `width` cells."""
        text = self.text(text)
        if (room := width - cell_len(text)) < 0:
            return set_cell_size(text, width - 1) + self.text("…") if width > 0 else ""
        return " " * room + text if right else text + " " * room

    def widths(self, rows: Sequence[Sequence[str]]) -> list[int]:
        return [max(cell_len(self.text(cell)) for cell in column) for column in zip(*rows, strict=True)]
