"""Links to moments of one timeline, in the form that `script/address.js` reads."""

from typing import NamedTuple, Protocol

from gpuwitness.units import SECOND


class Stretch(Protocol):
    """Anything with a start and an end in Unix time."""

    @property
    def start_ns(self) -> int: ...

    @property
    def end_ns(self) -> int: ...


class Link(NamedTuple):
    """Its text, and its address."""

    text: str
    href: str


class Links(NamedTuple):
    """The timeline's number on the page, and the time that it counts from."""

    number: int
    zero_ns: int

    def to(self, stretch: Stretch, text: str = "") -> Link:
        start, end = ((t_ns - self.zero_ns) / SECOND for t_ns in (stretch.start_ns, stretch.end_ns))
        when = f"at {start:.6f} s" if end - start < 0.01 else f"{start:.3f} to {end:.3f} s"
        return Link(text or when, f"#mark{self.number}={start:.9f},{end:.9f}")
