"""Numbers for the names in a process's lanes."""

from gpuwitness.report.bars import SEVERAL_NAMES

_MOST_NAMES = 20_000


class Names(dict[str, int]):
    """In the order of their numbers. A job may make up a new name for each step, so there is a limit."""

    def __missing__(self, name: str) -> int:
        return self.setdefault(name, len(self)) if len(self) < _MOST_NAMES else SEVERAL_NAMES
