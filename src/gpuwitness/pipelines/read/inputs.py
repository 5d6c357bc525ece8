"""The one way from paths and a period to analysed parts and gaps. Each recording counts once."""

import os
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path

import msgspec

from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.errors import GpuwitnessError
from gpuwitness.pipelines.read.attach_profile import ProfiledCapture
from gpuwitness.pipelines.read.history import analyse_history
from gpuwitness.pipelines.read.parts import Analysed, analyse_part
from gpuwitness.pipelines.read.period import Moment
from gpuwitness.report import Reason
from gpuwitness.report.notes import note
from gpuwitness.report.timing import SavedTimings
from gpuwitness.storage import formats
from gpuwitness.storage.capture.reader import CaptureReader
from gpuwitness.storage.history.reader import History, is_history
from gpuwitness.storage.input_files import STDIN, OtherFormat, Unreadable, explained, regular_file
from gpuwitness.storage.profile import Imported

Source = History | CaptureReader | Imported
Progress = Callable[[Path, float | None], None]

_MOST_NAMED = 5


class Inputs:
    """The histories and files that some paths stand for. Get it from `inputs_of`."""

    def __init__(self, progress: Progress, resources: ExitStack) -> None:
        self.paths: list[Path] = []
        self._progress, self._resources = progress, resources
        self._contents: dict[Path, Path] = {}
        self._real_paths: set[str] = set()
        self._folders: dict[Path, list[Path]] = {}
        self._skipped: set[Path] = set()
        self._copies: list[Reason] = []

    def add(self, path: Path) -> None:
        """A folder that is no history stands for the files and histories in it."""
        with explained(path):
            if path == STDIN or not path.is_dir() or is_history(path):
                self._add(path)
            else:
                self._folders[path] = sorted(each for each in path.iterdir() if each.name[0] != ".")
        for each in self._folders.get(path, ()):
            with explained(each):
                if each.is_file() or not each.exists() or (each.is_dir() and is_history(each)):
                    self._add(each)
                else:
                    self._skipped.add(each)

    def read(self, use: Callable[[Source], None], captures_first: bool = False) -> None:
        """Opens each in turn for `use`. A second form of the same recording is left out."""
        firsts: dict[Hashable, Path] = {}
        for path in sorted(self.paths, key=self._is_no_capture) if captures_first else self.paths:
            try:
                with self.opened(path) as source:
                    first = path
                    if len(self.paths) > 1 and not isinstance(source, History):
                        first = firsts.setdefault(source.fingerprint(), path)
                    if first == path:
                        use(source)
                    else:
                        self._copies.append(note("duplicate_file", file=name_of(path), first=name_of(first)))
            except GpuwitnessError as error:
                if not self._may_skip(path, error):
                    raise
                self._skipped.add(path)
        for folder, found in self._folders.items():
            if self._skipped.issuperset(found):
                raise GpuwitnessError(
                    f"{folder} holds no history, capture or profile; subfolders are not read"
                )

    def opened(self, path: Path) -> AbstractContextManager[Source]:
        if self._contents[path].is_dir():
            self._skipped.update((history := History(path)).other_captures)
            return nullcontext(history)
        return formats.opened(path, partial(self._progress, path), self._contents[path])

    def saved_timings(self, path: Path) -> SavedTimings | None:
        """None if it is another kind of input."""
        with explained(path):
            text = None if self._contents[path].is_dir() else formats.saved_timings(self._contents[path])
            try:
                return msgspec.json.decode(text, type=SavedTimings) if text else None
            except (msgspec.DecodeError, RecursionError) as error:
                raise Unreadable(f"is damaged, or from a later release: {error}") from error

    def analyse(
        self,
        source: Source | ProfiledCapture,
        start: Moment | None,
        end: Moment | None,
        follow: Callable[[Analysis, int], None],
        may_seek: bool = True,
    ) -> Analysed:
        """`follow` gets each part's analysis before its first frame, and the most parts that there can be."""
        tell, follow_one = partial(self._progress, source.path), lambda analysis: follow(analysis, 1)
        if isinstance(source, History):
            return analyse_history(source, start, end, follow, tell)
        if isinstance(source, CaptureReader):
            return analyse_part(source, start, end, None if may_seek else source, follow_one, tell)
        return analyse_part(source, start, end, source.outline, follow_one)

    def notes(self) -> Iterator[Reason]:
        """What `read` has left out."""
        yield from self._copies
        if names := sorted(map(name_of, self._skipped)):
            more = f" and {len(names) - _MOST_NAMED:,} more" if names[_MOST_NAMED:] else ""
            yield note("files_skipped", files=", ".join(names[:_MOST_NAMED]) + more)

    def _add(self, path: Path) -> None:
        if (real_path := os.path.realpath(path)) not in self._real_paths:
            self._real_paths.add(real_path)
            is_folder = path != STDIN and path.is_dir()
            self._contents[path] = path if is_folder else self._resources.enter_context(regular_file(path))
            self.paths.append(path)

    def _is_no_capture(self, path: Path) -> bool:
        return not formats.is_sqlite(self._contents[path])

    def _may_skip(self, path: Path, error: GpuwitnessError) -> bool:
        """Never what is named as a capture: its verdict may be the worst."""
        is_in_a_folder = path.parent in self._folders
        return is_in_a_folder and isinstance(error.__cause__, OtherFormat) and ".gpuw" not in path.suffixes


@contextmanager
def inputs_of(paths: Iterable[Path], progress: Progress) -> Iterator[Inputs]:
    with ExitStack() as resources:
        inputs = Inputs(progress, resources)
        for path in paths:
            inputs.add(path)
        yield inputs


def name_of(path: Path) -> str:
    return os.fsencode(path).decode(errors="replace")
