"""Where snapshots come from: this machine, or a capture.

A feed never blocks for long. It yields None when it has nothing new, so that its reader can stop. The first
None comes when it has started, and whatever keeps it from starting is raised before that.
"""

import time
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path

from gpuwitness.analysis.gpu_selection import select_gpus
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.summary.build import build_report
from gpuwitness.errors import GpuwitnessError
from gpuwitness.evidence.stream import Frame
from gpuwitness.pipelines.monitor.power_saver import save_power
from gpuwitness.pipelines.monitor.snapshots import Snapshotter
from gpuwitness.report.snapshot import Snapshot
from gpuwitness.sources.runner.observer import Observer
from gpuwitness.units import SECOND

Feed = Generator[Snapshot | None, None, None]

_NAP_S = 0.1


def live(observer: Observer, snapshotter: Snapshotter) -> Feed:
    with observer:
        _begin(observer, snapshotter)
        while True:
            yield None
            observer.pump()
            yield from snapshotter.take()


def once(observer: Observer, snapshotter: Snapshotter) -> Feed:
    """The sources are ended as the first interval's last sample closes, so as not to wait for their polls."""
    with observer:
        _begin(observer, snapshotter)
        end_ns = snapshotter.next_end_ns()
        while (left_ns := end_ns - time.monotonic_ns()) > 0:
            yield None
            observer.pump(left_ns)
            yield from snapshotter.take()
        yield None
        observer.end()
        snapshotter.analysis.finish()
        yield from snapshotter.take()


def _begin(observer: Observer, snapshotter: Snapshotter) -> None:
    observer.sinks.append(snapshotter.feed)
    save_power(observer)
    observer.begin()
    require_gpus(snapshotter.analysis, snapshotter.gpus)
    snapshotter.skip_until(observer.begun_ns)


def replay(path: Path, snapshotter: Snapshotter, speed: float | None = None) -> Feed:
    """Without a `speed`, as fast as it is read."""
    from gpuwitness.storage.capture.reader import CaptureReader

    with CaptureReader(path) as capture:
        snapshots = snapshots_of(capture.frames(), snapshotter)
        first = next(snapshots, None)
        require_gpus(snapshotter.analysis, snapshotter.gpus)
        if first is None:
            raise GpuwitnessError(f"{path} is too short to play")
        yield None
        yield first
        for snapshot in snapshots:
            left_s = (snapshot.end_ns - snapshot.start_ns) / SECOND / speed if speed else 0
            while left_s > 0:
                time.sleep(min(left_s, _NAP_S))
                left_s -= _NAP_S
                yield None
            yield snapshot


def snapshots_of(frames: Iterable[Frame], snapshotter: Snapshotter) -> Iterator[Snapshot]:
    for frame in frames:
        snapshotter.feed(frame)
        yield from snapshotter.take()
    snapshotter.analysis.finish()
    yield from snapshotter.take()


def require_gpus(analysis: Analysis, wanted: Iterable[str] = ()) -> None:
    if not analysis.devices:
        reasons = build_report(analysis).reasons
        raise GpuwitnessError(" ".join(f"{reason.message} {reason.remedy}" for reason in reasons))
    select_gpus(analysis.devices.values(), wanted)
