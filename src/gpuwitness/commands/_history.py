"""For the commands that take a capture, but not a whole history."""

from contextlib import suppress
from pathlib import Path

from gpuwitness.errors import GpuwitnessError


def refuse_histories(*paths: Path | None) -> None:
    """What else may be wrong with a path is for its reader to say."""
    from gpuwitness.history.segments import segments_in

    for path in filter(None, paths):
        with suppress(OSError):
            if segments := segments_in(path):
                latest = max(segment.path for segment in segments)
                raise GpuwitnessError(
                    f"{path} is a history, which cannot be played whole; name a capture in it, as {latest}"
                )
