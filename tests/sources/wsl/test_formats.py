"""Our readers against what real Windows machines printed, and against their real event schemas."""

import csv
import fnmatch
import io
import re
import struct
from pathlib import Path

import pytest

from fakes import paths
from gpuwitness.sources import platforms, wsl
from gpuwitness.sources.wsl import events, interop
from gpuwitness.sources.wsl.counters import Meter, parse_instance
from gpuwitness.sources.wsl.messages import Event
from gpuwitness.sources.wsl.names import DISPLAY_NAMES

SAMPLES = paths.SAMPLES / "wsl"
_CODES = {"Pointer": "Q", "UInt64": "Q", "UInt32": "I", "Boolean": "I"}


def sample(name):
    if not (SAMPLES / name).exists():
        pytest.skip(f"{name} is someone else's file, and not in this repository")
    return (SAMPLES / name).read_text()


def schema_events(windows):
    """For each event we read: a synthetic payload by the real schema, each field with its own value."""
    for row in csv.DictReader(io.StringIO(sample(f"etw-dxgkrnl-schema-{windows}.tsv")), delimiter="\t"):
        if int(row["event_id"]) not in events.IDS:
            continue
        payload, values = b"", {}
        for index, (kind, name) in enumerate(re.findall(r"(\w+) (\w+)[,)]", row["event(fields)"]), 1):
            if kind == "UnicodeString":
                payload += "训练.exe\0".encode("utf-16-le")
            elif kind == "UInt8":
                payload += b"\xee" * values["ConfigSpaceSize"]
            else:
                values[name] = 37 * index + (index << 56 if _CODES[kind] == "Q" else 0)
                payload += struct.pack(f"<{_CODES[kind]}", values[name])
        yield Event(0, 0, int(row["event_id"]), int(row["version"]), payload), values


def test_every_event_decodes_by_windows_11s_schema():
    found = list(schema_events("win11-24h2"))
    assert [event.id for event, _ in found] == events.IDS
    for event, values in found:
        fields = events.decode(event)
        assert fields.numbers and fields.numbers.items() <= values.items()
        assert fields.text == ("训练.exe" if event.id in events.GUEST_PROCESS else "")


@pytest.mark.parametrize("code", ["B", "b"], ids=["unsigned char", "signed char"])
def test_a_linux_guests_name_is_utf_8_with_each_byte_widened(code):
    widened = struct.pack("<5h", *struct.unpack(f"5{code}", "café".encode()))
    payload = bytes(48) + widened + bytes(2)
    assert events.decode(Event(0, 0, events.GUEST_PROCESS.start, 0, payload)).text == "café"


def test_windows_10s_devices_are_refused_and_not_misread():
    for event, values in schema_events("win10-2004"):
        assert event.id not in events.GUEST_PROCESS
        if event.id in events.DEVICE:
            with pytest.raises(events.Undecodable, match="version 1"):
                events.decode(event)
        else:
            assert events.decode(event).numbers.items() <= values.items()


@pytest.mark.parametrize(("vendor", "pid", "luid"), [("nvidia", 25832, 0xDABC), ("amd", 18360, 0xB750)])
def test_real_instance_names(vendor, pid, luid):
    names = sample(f"pdh-instances.{vendor}.txt").splitlines()
    instances = [parse_instance(name) for name in names]
    assert {(instance.pid, instance.luid) for instance in instances} == {(pid, luid)}
    assert sorted(instance.engine[1] for instance in instances) == list(range(len(names)))
    meter = Meter(luid)
    meter.read(0, [])
    ignored = sum("Copy" in name or "Video" in name for name in names)
    assert meter.read(1, [(name, 1) for name in names]).busy_ns == {pid: 100 * (len(names) - ignored)}


def test_a_real_wsl_jobs_counters_are_the_vms():
    rows = list(csv.DictReader(io.StringIO(sample("pdh-wsl-job.get-counter.tsv")), delimiter="\t"))
    instances = [(re.search(r"\((.*)\)", row["path"])[1], round(1e5 * float(row["mean"]))) for row in rows]
    meter = Meter(0x11884)
    meter.read(0, [])
    growth = meter.read(10**9, instances)
    assert growth.is_legible and {pid for pid, ns in growth.busy_ns.items() if ns} == {
        27016,
        15864,
        2796,
        2192,
    }
    assert growth.other_engines_ns["copy", 4] == pytest.approx(3.67e6, rel=1e-3)
    assert growth.busy_ns[27016] == pytest.approx(0.5867e9, rel=1e-3)


def test_names_of_other_counter_sets_are_not_taken_for_engines():
    names = sample("pdh-instances.adapter-memory.txt").splitlines()
    assert not Meter(0x1532A).read(0, [(name, 1) for name in names]).is_legible


@pytest.mark.parametrize(
    ("before", "after", "gained", "is_whole"),
    [
        ([10, 500], [15, 600], 105, True),
        ([10, 500], [600, 15], 105, True),  # they changed places
        ([10, 500], [700, 600], 790, True),  # one overtook the other
        ([500], [40, 500], 40, True),  # a newcomer took the first place
        ([10, 500], [90], 80, False),  # the sum falls, and the one that stays has still worked
        ([500], [], 0, False),
    ],
)
def test_duplicate_names_lose_no_time(before, after, gained, is_whole):
    def instances(values):
        name = "pid_8_luid_0x00000000_0x00000001_phys_0_eng_2_engtype_"
        return [(f"{name}#{place}" if place else name, value) for place, value in enumerate(values)]

    meter = Meter(1)
    meter.read(0, instances(before))
    growth = meter.read(1, instances(after))
    assert (growth.busy_ns.get(8, 0), not growth.cut_short) == (100 * gained, is_whole)


def test_the_probe_opens_the_device_under_its_token_and_keeps_no_trace_of_it(monkeypatch):
    comm, names, real_open = Path("/proc/thread-self/comm"), [], interop.os.open
    before = comm.read_text()
    monkeypatch.setattr(
        interop.os,
        "open",
        lambda path, flags: names.append((path, comm.read_text())) or real_open("/dev/null", flags),
    )
    interop.Interop().probe("gpuw-0123456789")
    assert (names, comm.read_text()) == ([("/dev/dxg", "gpuw-0123456789\n")], before)


@pytest.mark.parametrize("drive", ["/mnt/c", "/mnt/d", "/c"])
def test_powershell_is_found_off_the_path(drive, monkeypatch):
    path = f"{drive}/Windows/System32/WindowsPowerShell/v1.0/powershell.exe"
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(interop.glob, "glob", lambda pattern: fnmatch.filter([path], pattern))
    assert interop.Interop().find("powershell.exe") == path


def test_the_backend_is_chosen_by_the_device(monkeypatch):
    monkeypatch.setattr(wsl.Files, "listdir", lambda self, path: ["dxg", "null"])
    assert [spec.name for spec in platforms.plan(platforms.PollIntervals())] == [
        "windows",
        "distro",
        "docker",
    ]


def test_the_manual_has_the_whole_display_list():
    manual = (paths.ROOT / "docs" / "wsl.md").read_text()
    assert not [name for name in DISPLAY_NAMES if f"`{name.removesuffix('.exe')}`" not in manual]
