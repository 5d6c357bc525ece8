import json
import textwrap

import pytest
from msgspec.structs import replace

from fakes import machines
from fakes.machines import SEEING, smi_table
from gpuwitness.doctor import bundle
from gpuwitness.doctor.checks import diagnose
from gpuwitness.doctor.explain import explain
from gpuwitness.doctor.formats import decode
from gpuwitness.errors import GpuwitnessError
from gpuwitness.evidence.coverage import Unavailable


def test_no_name_is_left():
    machine = machines.wsl()
    machine.release += "-Lovelace"
    machine.files["/proc/version"] = "Linux version 6.6 (builder@forge.example.org) (gcc)"
    machine.files["/etc/wsl.conf"] = "[user]\ndefault=charles\n[network]\nhostname=difference\n"
    machine.variables = {
        "LD_LIBRARY_PATH": "/home/grace/lib:/scratch/ada_data/lib:/mnt/c/Users/Mary Somerville/lib",
        "SSH_CONNECTION": "192.0.2.1 50000 192.0.2.2 22",
    }
    machine.programs |= {
        "nvidia-smi": smi_table("590.57", "591.86", "|  0  N/A  N/A  77  C  ...uring/bin/python  9MiB |"),
        "wsl.exe --list": (1, "No distro on LOVELACE".encode("utf-16-le"), ""),
        "powershell.exe": (1, "[wsl2]\nkernel=D:\\\\emmy\\\\k\n", r"Denied: C:\Users\Noether\.wslconfig"),
    }
    refusal = Unavailable(None, "trace", r"LOVELACE\ada may not", "Add ada to the group.")
    readings = machine.readings(replace(SEEING, refusals=(refusal,), failures=("crashed in /home/grace/x",)))
    text = bundle.pack(readings, {"ada", "lovelace"}).decode().lower()
    names = "lovelace builder forge charles difference grace ada_ somerville 192.0.2 uring emmy noether"
    assert [name for name in [*names.split(), " ada "] if name in text] == []
    assert '"adapters"' in text


@pytest.mark.parametrize("make", [machines.linux, machines.wsl])
@pytest.mark.parametrize("name", ["ada", "nvidia", "ok", "coverage"])
def test_a_bundle_gives_the_same_diagnosis(make, name):
    readings = make().readings()
    assert explain(bundle.pack(readings, {name}).decode()) == diagnose(readings)


def test_other_text_is_not_a_bundle_and_a_bad_one_says_why():
    whole = bundle.pack(machines.linux().readings(), ()).decode()
    assert bundle.extract('{"schema": 1}') == (None, '{"schema": 1}')
    with pytest.raises(GpuwitnessError, match="damaged"):
        bundle.extract(whole[:200])
    with pytest.raises(GpuwitnessError, match="format 2; upgrade"):
        bundle.extract(whole.replace(": 1,", ": 2,", 1))
    with pytest.raises(GpuwitnessError, match="damaged: Expected `int`"):
        bundle.extract(whole.replace(": 1,", ': "1",', 1))
    assert (
        bundle.extract(json.dumps(dict(reversed(json.loads(whole).items()))))[0] == bundle.extract(whole)[0]
    )
    with pytest.raises(GpuwitnessError, match="2 bundles"):
        bundle.extract(whole + whole)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("quote", ["", "> ", "    "])
def test_a_bundle_in_a_bug_report(quote, encoding):
    machine = machines.wsl()
    machine.programs["wsl.exe --list"] = (1, "没有已安装的分发版", "")
    readings = machine.readings()
    fenced = f"It fails {{always}}:\n```json\n{bundle.pack(readings, ()).decode()}```\nThanks!\n"
    report = textwrap.indent(fenced, quote)
    assert explain(decode(report.encode(encoding))) == diagnose(readings)
    error, *others = explain(report + "Error 34: CUDA driver is a stub library").findings
    assert "stub" in error.message
    assert others == diagnose(readings).findings
