"""A GPU with MIG never has a trace or samples, which is no fault of the exporter."""

from fakes.driver import uuid_of
from fakes.scenario_evidence import frames
from fakes.scenarios import Staged
from gpuwitness.pipelines.monitor.snapshots import Snapshotter
from gpuwitness.units import SECOND
from gpuwitness.views.prometheus.counters import Detail
from gpuwitness.views.prometheus.exporter import Exporter


def test_mig_gpu_is_labelled_and_leaves_the_exporter_healthy():
    scene = Staged(6000, gpus=2, mig_gpu=1, uid=0)
    scene.schedule()
    exporter, snapshotter = Exporter(Detail(), is_replay=True), Snapshotter(SECOND)
    for frame in frames(scene):
        exporter.feed(frame)
        snapshotter.feed(frame)
        for snapshot in snapshotter.take():
            exporter.add(snapshot, snapshotter.analysis.coverage_log)
    (line,) = (line for line in exporter.scrape().decode().splitlines() if 'mig="true"' in line)
    assert (uuid_of(1) in line, exporter.complaints()) == (True, [])
