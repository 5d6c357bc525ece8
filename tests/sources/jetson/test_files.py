"""What a Jetson's files say. The samples are from real boards, and the rest is synthetic."""

import errno
from fractions import Fraction

import pytest

from fakes import paths
from gpuwitness.evidence.processes import Holder
from gpuwitness.sources import platforms
from gpuwitness.sources.jetson import engine_status, nvmap
from gpuwitness.sources.jetson.board import Board, is_nvgpu
from gpuwitness.sources.jetson.engine_status import Seat
from gpuwitness.sources.system import Files

SAMPLES = paths.SAMPLES / "jetson"
HEADER = b"CLIENT                        PROCESS      PID        SIZE\n"


def sample(name):
    if not SAMPLES.is_dir():
        pytest.skip("other people's Jetson samples are not in ../shared/samples/jetson")
    return (SAMPLES / name).read_bytes()


def device_tree(kind):
    rows = (line.split(b"\t") for line in sample("device-tree.tsv").splitlines())
    return [b"\0".join(values) + b"\0" for key, *values in rows if key == kind]


class Tree(Files):
    def __init__(self, files):
        self._files = files

    def read(self, path):
        if path not in self._files:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory", path)
        return self._files[path]

    def listdir(self, path):
        return [
            name.removeprefix(f"{path}/").split("/")[0] for name in self._files if name.startswith(f"{path}/")
        ]


@pytest.mark.parametrize(
    ("name", "kib", "total_kib"),
    [
        ("orin-trtexec", {1366348: 111604, 3796: 0}, 111604),
        ("orin-desktop", {7979: 23525644, 8119: 5800, 2651: 17876}, 23549320),
        ("r36-excerpt", {1792595: 14617792}, None),
    ],
)
def test_real_nvmap_tables(name, kib, total_kib):
    clients = nvmap.parse(sample(f"nvmap-clients-{name}.txt"))
    assert set(clients.holders) == {Holder(pid, (), size * 1024) for pid, size in kib.items()}
    assert clients.total_bytes == (total_kib and total_kib * 1024)


@pytest.mark.parametrize("release", ["32.6.1", "35.4.1", "36.4.0", "38.2.0", "39.2.0"])
def test_real_release_files(release):
    files = Tree({"/etc/nv_tegra_release": sample(f"release/r{release}.txt")})
    assert Board(files).gpu().driver == f"L4T {release}"


def test_real_device_trees():
    names = [Board(Tree({"/proc/device-tree/model": model})).gpu().name for model in device_tree(b"model")]
    assert names == [
        "jetson-xavier",
        "Jetson-AGX",
        "lanai-3636",
        *(f"NVIDIA Jetson {board} Developer Kit" for board in ("Nano", "AGX Orin", "AGX Thor")),
    ]
    orin, thor = (Tree({"/proc/device-tree/compatible": each}) for each in device_tree(b"compatible"))
    assert (Board(orin).gpu().name, Board(thor).gpu().name) == ("Orin", "Jetson")


def test_rows_of_one_process_add_up_whatever_its_name():
    rows = b"user  Web Content 2  70  10K\nuser  Web Content 2  70  5K\nuser   71 1K\nkernel nvhost 0 9K\n"
    rows += b"user two\nlines 71 0K\n"
    assert nvmap.parse(HEADER + rows).holders == (Holder(70, (), 15 * 1024), Holder(71, (), 1024))


@pytest.mark.parametrize(
    "table", [b"", b"\xff\xfe", HEADER + b"user a 1 12", HEADER + b"user a b 12K", HEADER + b"user a 1 1K\nb"]
)
def test_a_table_that_we_cannot_read_is_not_an_empty_one(table):
    with pytest.raises(ValueError, match=r"header|row|size"):
        nvmap.parse(table)


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["/dev/nvhost-ctrl-gpu"], True),
        (["/dev/nvgpu/igpu0/power", "/dev/nvidiactl"], True),
        (["/sys/devices/platform/gpu.0/load"], True),
        (["/sys/class/devfreq/17000000.gpu/device/ptimer_src_freq"], True),
        (["/sys/class/devfreq/gpu-gpc-0/device/uevent", "/dev/nvidiactl", "/dev/nvmap"], False),  # Thor
        (["/sys/class/devfreq/fb000000.gpu/device/load"], False),  # another maker's
        ([], False),
    ],
)
def test_the_backend_is_chosen_by_driver(paths, expected, monkeypatch):
    monkeypatch.setattr(platforms, "is_nvgpu", lambda: is_nvgpu(Tree(dict.fromkeys(paths, b""))))
    assert {".jetson." in spec.factory for spec in platforms.plan(platforms.PollIntervals())} == {expected}


def test_a_nano_without_its_rates_in_sysfs_is_known_by_its_chip():
    files = Tree({"/proc/device-tree/compatible": b"nvidia,jetson-nano\0nvidia,tegra210\0"})
    assert Board(files).tick_ns() == Fraction(3125, 1920)


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        (b"gv11b eng 0: id: 3 (tsg), next_id: 4 (tsg), ctx status: valid busy \n", 700),
        (b"ga10b eng 0: \nid: 4 (tsg), next_id: 4 (tsg), ctx status: valid \nbusy \n", 800),
        (b"gm20b eng 0: id: 509 (channel), next_id: 3 (tsg), ctx status: valid \n", 800),
        (b"gv11b eng 0: id: 3 (tsg), next_id: 3 (tsg), ctx status: invalid \n", Seat.EMPTY),
        (b"gv11b eng 0: id: 3 (tsg), next_id: 4 (tsg), ctx status: switch \n", Seat.UNKNOWN),
        (b"gv11b eng 0: id: 8 (tsg), next_id: 8 (tsg), ctx status: valid \n", Seat.UNKNOWN),
        (b"gv11b eng 1: id: 3 (tsg), next_id: 3 (tsg), ctx status: valid \n", Seat.UNKNOWN),
        (b"", Seat.UNKNOWN),
    ],
)
def test_the_resident_by_debugfs(status, expected):
    schedule = b"chid tsgid pid\n (usecs)\n511  3  700  2048 0\n510  3  700  2048 0\n509  4  800  2048 0\n"
    files = Tree({engine_status.STATUS: status, engine_status.SCHEDULE: schedule})
    assert engine_status.resident(files) == expected
