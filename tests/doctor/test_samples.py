"""What real machines printed, in each form in which Windows may deliver it."""

import json

import pytest

from fakes import machines
from fakes.machines import advice, query, sample
from gpuwitness.doctor import fixes, formats
from gpuwitness.doctor.explain import explain
from gpuwitness.doctor.readings import Reading, Readings


@pytest.fixture(
    params=[
        ("utf-8", "\n"),
        ("utf-8", "  \n"),
        ("utf-8-sig", "\r\n"),
        ("utf-16-le", "\n"),
        ("utf-16-le", "\r\n"),
        ("utf-16-le", "\r\r\n"),
        ("utf-16", "\r\n"),
    ],
    ids=repr,
)
def encode(request):
    encoding, line_end = request.param
    return lambda text: text.replace("\n", line_end).encode(encoding)


@pytest.fixture
def text_of(encode):
    return lambda name: formats.decode(encode(sample(f"wsl/{name}")))


def test_wsl_version(text_of):
    assert formats.wsl_versions(text_of("wsl-version.en.txt")) == ("2.1.5.0", "5.15.146.1-2", 19045)
    assert formats.wsl_versions(text_of("wsl-version.de.txt")) == ("1.1.3.0", "5.15.90.1", 22621)
    assert formats.wsl_versions(text_of("wsl-version.es.txt")) == ("2.0.5.0", "5.15.133.1-1", 25951)
    assert formats.wsl_versions(text_of("wsl-version.zh.txt")) == ("2.3.24.0", "5.15.153.1-2", 19045)


def test_wsl_version_in_every_language(encode):
    templates = json.loads(sample("wsl/wsl-version-templates.json"))
    values = "2.5.7.0", "6.6.87.2-1", "1.0.66", "1.2.6074", "1.611.1-8", "10.0.25131.1-rs", "10.0.26100.4061"
    assert len(templates) == 22
    for language, template in templates.items():
        text = formats.decode(encode(template.format(*values)))
        assert formats.wsl_versions(text) == ("2.5.7.0", "6.6.87.2-1", 26100), language


def test_kernels(text_of):
    assert formats.wsl_kernels(text_of("wsl-status.inbox.txt")) == ["5.10.102.1"]
    for name, column in (("proc-version.txt", 2), ("kernel-releases.tsv", 0)):
        lines = [line for line in sample(f"wsl/{name}").splitlines() if not line.startswith("release")]
        assert formats.wsl_kernels(text_of(name)) == [line.split()[column] for line in lines]


def test_a_kernel_release_gives_the_platform_and_the_advice():
    for line in sample("wsl/kernel-releases.tsv").splitlines()[1:]:
        release, kind, _ = line.split("\t")
        assert Readings({"kernel": Reading("ok", release)}).platform == kind[:4].lower()
        (found,) = explain(release).findings
        if "failed" in kind or "before GPU" in kind:
            assert (found.status, found.commands[0]) == ("failed", "wsl --update")
        if "worked" in kind:
            assert found.status == "ok"


def test_nvidia_smi(text_of):
    assert formats.smi(text_of("nvidia-smi.580.88.containers.txt"))[1:3] == ("580.88", [9, 9, 283])
    assert formats.smi(text_of("nvidia-smi.591.86.txt"))[1:3] == ("591.86", [23])
    assert formats.smi(text_of("nvidia-smi.617.42.txt"))[1:3] == ("617.42", [27, 58, 25164])


def test_registry_binfmt_and_distros(text_of):
    assert formats.dwords(text_of("reg-query-hwschmode.txt")) == {"hwschmode": 2}
    assert formats.interop_is_enabled(text_of("binfmt-WSLInterop.txt")) is True
    distros = formats.distros(text_of("wsl-list-verbose.docker-desktop.txt"))
    assert distros[:2] == [("Ubuntu-24.04", True, 2), ("docker-desktop", True, 2)]
    assert len(distros) == 4


@pytest.mark.parametrize(
    ("name", "check", "words"),
    [
        ("cuda-gdb-old-kernel.txt", "wsl_kernel", "wsl --update"),
        ("compute-sanitizer-interface-off.txt", "debugger", "/v EnableInterface /t REG_DWORD /d 1"),
        ("nvidia-smi-driver-not-loaded.txt", "nvidia_smi", "wsl --update"),
        ("nvidia-smi-compute-apps.591.44.csv", "process_lists", ""),
    ],
)
def test_pasted_errors(text_of, name, check, words):
    (found,) = explain(text_of(name)).findings
    assert found.check == check
    assert words in advice(found)


def test_a_machine_made_of_samples(encode):
    machine = machines.wsl()
    machine.release = "5.10.16.3-microsoft-standard-WSL2"
    outputs = {
        "wsl.exe --version": "wsl-version.zh.txt",
        "wsl.exe --list": "wsl-list-verbose.docker-desktop.txt",
        "nvidia-smi": "nvidia-smi.617.42.txt",
        query(fixes.GRAPHICS_KEY): "reg-query-hwschmode.txt",
    }
    machine.programs |= {program: encode(sample(f"wsl/{name}")) for program, name in outputs.items()}
    found = {each.check: each for each in machine.findings()}
    assert found["wsl_kernel"].status == "failed"
    assert "5.15.153.1-2 ready" in found["wsl_kernel"].remedy
    assert "wsl --update" in found["wsl_kernel"].commands
    assert "Windows 10, build 19045" in found["windows"].message
    assert "Docker Desktop" in found["distros"].message
    assert "617.42" in found["windows_driver"].message
    assert found["scheduling"].message.endswith("is on.")


def test_linux_and_windows_output_in_one_file():
    data = sample("wsl/cuda-gdb-old-kernel.txt").encode() + b"\n"
    data += sample("wsl/wsl-version.zh.txt").encode("utf-16-le") + b"ERR_NVGPUCTRPERM\n"
    checks = {each.check for each in explain(formats.decode(data)).findings}
    assert checks == {"wsl_kernel", "windows", "profiler"}


@pytest.mark.parametrize(
    ("release", "jetpack"), [("32.6.1", 4), ("35.4.1", 5), ("36.4.0", 6), ("38.2.0", 7), ("39.2.0", 7)]
)
def test_jetson_releases(release, jetpack):
    (found,) = explain(sample(f"jetson/release/r{release}.txt")).findings
    assert f"L4T {release} (JetPack {jetpack})" in found.message


def test_a_jetsons_nvidia_smi_is_not_taken_for_wsl():
    (found,) = explain(sample("jetson/nvidia-smi-orin-jp6.txt")).findings
    assert (found.check, found.status) == ("nvidia_smi", "limited")
