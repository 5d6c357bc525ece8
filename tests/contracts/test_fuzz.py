"""Whatever a decoder or reader is given, it gives a result or its own clear refusal, and soon.

Each case is seeded by its number. `FUZZ_TIMES=50 pytest tests/test_fuzz.py` goes fifty times as far.
"""

import itertools
import json
import lzma
import os
import random
import re
import sqlite3
import struct
from contextlib import closing, suppress
from fractions import Fraction
from functools import cache

import msgspec
import pytest

from fakes import paths, profiles, synthetic
from fakes.wsl import etw
from fakes.wsl import machine as wsl
from gpuwitness.errors import GpuwitnessError
from gpuwitness.evidence.stream import Decoder, Frame, StreamError, encode
from gpuwitness.sources.faults import events as queue
from gpuwitness.sources.faults import uvm
from gpuwitness.sources.jetson import ctxsw
from gpuwitness.sources.jetson.switches import Translator
from gpuwitness.sources.kernels.messages import Kind
from gpuwitness.sources.kernels.sender import Sender
from gpuwitness.storage import formats
from gpuwitness.units import MS, SECOND
from tests.support import fuzzing
from tests.support.fuzzing import NASTY, NUMBERS, absurd_stream, capped, garbled, write_capture
from tests.support.recordings import report_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

DATA = paths.DATA
VIEWS = (fuzzing.reports, fuzzing.timelines, fuzzing.tables)
JOB = profiles.global_pid(100)
TABLES = {
    "kernels": [(10 * MS, 30 * MS, 0, JOB, 1), (40 * MS, 50 * MS, 0, JOB, 2)],
    "copies": [
        (70 * MS, 71 * MS, 0, JOB, 1000, 1, None, None),
        (80 * MS, 90 * MS, 0, JOB, 4096, 11, 2, 1 << 40),
    ],
    "gpu_faults": [(11 * MS, 12 * MS, 0, JOB, 1 << 40, 3, 1)],
    "cpu_faults": [(5 * MS, JOB, 1 << 40)],
    "switches": profiles.switches([(100, 9 * MS, 20 * MS), (200, 21 * MS, 22 * MS), (100, 23 * MS, 60 * MS)]),
    "started": [(profiles.EPOCH_NS,)],
    "gpus": [(0, "Synthetic GPU", profiles.UUID.format(0), 0, 16 << 30)],
    "processes": [(100, "train"), (200, "neighbour")],
    "strings": [(1, "add"), (2, "multiply")],
    "diagnostics": [(JOB, "Number of CUPTI events dropped: 5")],
}


def fuzz(cases, case, refusal=()):
    """Some cases must get through, or nothing behind the first check was tried."""
    accepted = 0
    for seed in range(cases * int(os.environ.get("FUZZ_TIMES", "1"))):
        try:
            with capped(), suppress(refusal):
                case(random.Random(seed))
                accepted += 1
        except (Exception, fuzzing.TooSlow) as error:
            raise AssertionError(f"case {seed}: {error!r}") from error
    assert accepted


def linux_recording():
    stays = [(100, 200, 500), (200, 500.1, 501), (100, 501.1, 1200)]
    return synthetic.recording(stays, [(100, "compute", 100, 1300), (200, "compute", 400, 700)], 1500)


def wsl_machine(**options):
    job = wsl.Program("python", "job", 0.2, 0.9, wsl.bursts(0.3, 0.8, 0.01, 0.1))
    return wsl.Machine([job, wsl.Program("game", "windows", work=[(0.5, 0.51)])], 1.2, **options)


@cache
def linux_stream():
    return synthetic.frames(linux_recording())


@pytest.fixture(params=["linux", "wsl", "wsl counters", "profiled"])
def stream(request, tmp_path):
    if request.param == "profiled":
        with formats.opened(profiles.write_export(tmp_path / "export", **TABLES)) as source:
            return list(source.frames())
    if request.param == "linux":
        return linux_stream()
    return wsl_machine(trace_error=5 * ("counters" in request.param)).frames()


def analyse(records, folder, chance):
    """As if a source had sent them half way through a run."""
    frames = list(linux_stream())
    frames.insert(len(frames) // 2, Frame("fuzzed", 0, frames[len(frames) // 2].t_ns, records, last=True))
    chance.choice(VIEWS)(write_capture(folder / "capture", frames))


def test_stream_of_garbled_bytes():
    data = b"".join(map(encode, linux_stream()))
    fuzz(40, lambda chance: report_of(Decoder().feed(garbled(data, chance))), StreamError)


def test_well_formed_frames_with_absurd_values(stream, tmp_path):
    def case(chance):
        chance.choice(VIEWS)(write_capture(tmp_path / "capture", absurd_stream(stream, chance)))

    fuzz(20, case, GpuwitnessError)


@pytest.mark.parametrize("view", VIEWS)
def test_a_silence_of_years_takes_no_time(stream, tmp_path, view):
    stream = [*stream[:-1], msgspec.structs.replace(stream[-1], t_ns=10 * 365 * 86400 * SECOND)]
    with capped():
        assert view(write_capture(tmp_path / "capture", stream))


def test_trace_records():
    def case(chance):
        raw = linux_recording()
        drain = chance.choice([drain for drain in raw["drains"] if drain["records"]])
        drain["records"] = garbled(bytes.fromhex(drain["records"]), chance, may_cut=False).hex()
        report_of(synthetic.frames(raw))

    fuzz(25, case)


def test_uvm_queue(tmp_path):
    t_ns = synthetic.START_NS + 600 * MS
    entries = b"".join(
        struct.pack("<4B4xQQQ16xQQ", kind, 1, 0, 1, 1 << 40, second, t_ns, 5, 9).ljust(uvm.ENTRY_BYTES, b"\0")
        for kind, second in ((uvm.CPU_FAULT, t_ns), (uvm.GPU_FAULT, t_ns), (uvm.MIGRATION, 4096)) * 2
    )

    def case(chance):
        analyse(list(queue.decode(garbled(entries, chance, may_cut=False), 100, {}, 0)), tmp_path, chance)

    fuzz(25, case)


def test_nvgpu_entries():
    steps = itertools.product((7, 8, 9), (0x01, 0x02, 0x03, 0x04, 0x05))
    data = b"".join(ctxsw._ENTRY.pack(event, n, pid, pid, 1000 * n) for n, (pid, event) in enumerate(steps))

    def case(chance):
        entries = map(ctxsw.Entry._make, ctxsw._ENTRY.iter_unpack(garbled(data, chance, may_cut=False)))
        translator = Translator(Fraction(chance.choice([1, 32])))
        batches = [*translator.begin(1), *translator.translate(ctxsw.Drain(list(entries), 0))]
        Decoder().feed(encode(Frame("trace", 0, 0, batches)))

    fuzz(3500, case, ctxsw.UnknownLayout)


def test_etw_payloads():
    user = etw.User(0x900, 77, "guest", etw.OUR_VM, hags=False)
    raws = [
        *etw.adapter_rundown(),
        *user.objects("start"),
        *itertools.chain(*user.packet()),
        *user.objects("stop"),
    ]

    def case(chance):
        spoilt = [
            r._replace(payload=garbled(r.payload, chance)) if chance.random() < 0.3 else r for r in raws
        ]
        report = wsl_machine(extra=[(0.4 + n / 100, raw) for n, raw in enumerate(spoilt)]).report()
        assert report.verdict != "exclusive"

    fuzz(25, case)


def test_messages_of_the_kernels_library(tmp_path):
    t_ns = synthetic.START_NS + 600 * MS
    row = struct.pack("=5q5I2H", t_ns, 1000, 0, 0, 0, 0, 7, 0, 2, 5, 10, 0)
    bodies = {
        Kind.DEVICES: bytes(16),
        Kind.WORK: struct.pack("=Q", 3) + row * 3 + b"_Z3addPfS_\0",
        Kind.CALLS: struct.pack("=2q", t_ns - 1000, 5),
        Kind.MARKS: struct.pack("=Q2q2I2q2I", 2, t_ns - 2000, 1, 100, 1, t_ns, 1, 100, 0) + b"step\0",
        Kind.RANK: struct.pack("=q", 3),
        Kind.PROGRESS: struct.pack("=q4Q", t_ns, 0, 0, 0, 0),
        Kind.ENDING: b"\0",
    }
    gpu = report_of(linux_stream()).gpus[0].uuid

    def case(chance):
        victim, sender, records = (
            chance.choice([*bodies, Kind.WORK, Kind.WORK, None]),
            Sender(100, 0, gpu),
            [],
        )
        parts = ((kind, garbled(body, chance) if kind is victim else body) for kind, body in bodies.items())
        data = b"".join(struct.pack("=II", kind, len(body)) + body for kind, body in parts)
        with suppress(ValueError):
            records.extend(sender.feed(data if victim else garbled(data, chance)))
        analyse([*records, *sender.finish("")], tmp_path, chance)

    fuzz(25, case)


def garbled_file(path, data, view):
    def case(chance):
        path.write_bytes(garbled(data, chance))
        view(path)

    fuzz(15, case, GpuwitnessError)


def test_garbled_capture(tmp_path):
    data = write_capture(tmp_path / "whole", linux_stream()).read_bytes()
    garbled_file(tmp_path / "capture", data, fuzzing.reports)


def test_garbled_export(tmp_path):
    with closing(sqlite3.connect(path := profiles.write_export(tmp_path / "whole", **TABLES))) as db:
        db.executescript("PRAGMA page_size = 512; VACUUM")  # or most bytes are padding
    garbled_file(tmp_path / "export", path.read_bytes(), fuzzing.reports)


def test_a_table_whose_name_is_not_utf8(tmp_path):
    path = profiles.write_export(tmp_path / "export", **TABLES)
    path.write_bytes(path.read_bytes().replace(b"tablePROCESSES", b"tablePROCESSE\xff"))
    with pytest.raises(GpuwitnessError, match="is damaged: malformed database schema"):
        fuzzing.reports(path)


def test_garbled_block_log(tmp_path):
    data = bytearray((DATA / "blocks" / "waves.blocks").read_bytes()[: 64 * 5])
    struct.pack_into("<QQ", data, 8, 4, 4)
    garbled_file(tmp_path / "log", data, lambda path: fuzzing.timelines(blocks=[path]))


def test_export_with_absurd_cells(tmp_path):
    def case(chance):
        table = chance.choice(list(TABLES))
        rows = [list(row) for row in TABLES[table]]
        row = chance.choice(rows)
        row[chance.randrange(len(row))] = chance.choice([*NUMBERS[:-1], None, NASTY, b"\xff", 1e308])
        (path := tmp_path / "export").unlink(missing_ok=True)
        chance.choice(VIEWS[:2])(profiles.write_export(path, **TABLES | {table: rows}))

    fuzz(25, case, (GpuwitnessError, sqlite3.IntegrityError))  # a key cannot be text


def test_pytorch_trace(tmp_path):
    events = [
        profiles.span("kernel", "add", 10, 2, device=0, stream=7),
        profiles.span("gpu_memcpy", "Memcpy HtoD", 20, 2, device=0, bytes=64),
        profiles.span("Trace", "all", 0, 50),
    ]
    text = profiles.trace(events, distributedInfo={"rank": 1})
    values = list(re.finditer(r'(?<=: )(\d+|"[^"]*")', text))
    others = [*NUMBERS, 10**30, 1e308, None, [], {}, True, NASTY, "\ud800", "1e400"]

    def case(chance):
        start, end = chance.choice(values).span()
        data = (text[:start] + json.dumps(chance.choice(others)) + text[end:]).encode()
        (path := tmp_path / "trace").write_bytes(garbled(data, chance) if chance.random() < 0.3 else data)
        chance.choice(VIEWS[:2])(path)

    fuzz(60, case, GpuwitnessError)


def test_a_file_that_unpacks_without_end_is_refused(tmp_path):
    (path := tmp_path / "bomb").write_bytes(
        lzma.compress(b"SQLite format 3\0" + bytes(1 << 22), preset=0) * 100
    )
    with pytest.raises(GpuwitnessError, match="unpacks to over 500 times its size"), capped():
        fuzzing.reports(path)


def renamed(value):
    """Every name, however deep, with control characters in it."""
    names = {"name", "names", "user", "command", "cgroups", "hostname", "driver", "place", "detail", "cause"}
    changes = {
        field: NASTY + old if isinstance(old, str) else tuple(NASTY + each for each in old)
        for field, old in msgspec.structs.asdict(value).items()
        if field in names and old
    }
    return msgspec.structs.replace(value, **changes)


def test_names_stay_text_in_every_view(stream, tmp_path):
    frames = [msgspec.structs.replace(f, records=list(map(renamed, f.records))) for f in stream]
    path = write_capture(tmp_path / "\x1b[2J\udcff", frames)
    shown = {name: text for view in VIEWS for name, text in view(path).items()}
    assert "\\x1b]0;x" in shown["text"]
    for name, text in shown.items():
        assert not re.search("[\x07\r\x9b]|\x1b(?!\\[[0-9;]*m)", text), name
        assert "\u202e" not in text or name.startswith("json") or name == "html", name
    assert "[/b]<script>" not in shown["html"]
