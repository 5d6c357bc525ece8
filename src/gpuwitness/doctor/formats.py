"""Reads what Windows, WSL and NVIDIA's tools print. Labels are translated, so nothing here relies on one."""

import re
from typing import NamedTuple

Version = tuple[int, ...]

_NOT_TEXT = re.compile(r"\x1b\[[\d;]*[A-Za-z]|\x00")
"""Terminal colours, and the NUL beside each ASCII character of UTF-16."""
_READ_AS_SPACE = re.compile(r"[\t\x1a\xa0\ufeff\ufffd]")
_LABEL = r"\n*[^\n]{1,200}[:\uff1a ]"
_WSL_VERSIONS = re.compile(
    # Seven lines of "label: version". The first has four numbers, and the last is Windows 10 or 11.
    r"[:\uff1a ](\d+\.\d+\.\d+\.\d+) *\n"
    rf"{_LABEL}(\d+\.\d+\.\S+) *\n(?:{_LABEL}\d\S* *\n){{4}}{_LABEL}10\.0\.(\d{{5}})\b"
)
_WSL_KERNEL = re.compile(r"(?<![\w.])\d+\.\d+\.\d[\d.-]{0,20}-microsoft[\w.+-]*\w|\b4\.4\.0-\d+-Microsoft")
_INBOX_KERNEL = re.compile(r"(?:[:\uff1a] *|  )((?:4\.19|5\.4|5\.10)\.\d+(?:\.\d+)?) *$", re.MULTILINE)
SMI_PROCESS = re.compile(r"(\| +\d+ +(?:\S+ +\S+ +)?(\d{1,10}) +[CGM+]+ +)(\S.{0,200}?)( +\S+ +\|)")
"""A row of nvidia-smi's process list. The groups: all before the name, the pid, the name, all after it."""


def decode(data: bytes) -> str:
    """Plain text with LF line ends.

    All that the doctor looks for is ASCII, so this serves for any code page, and for the UTF-16 of wsl.exe
    and PowerShell, even in one file with UTF-8. Old versions of wsl.exe end lines with CR CR LF.
    """
    text = _NOT_TEXT.sub("", data.decode(errors="replace"))
    return _READ_AS_SPACE.sub(" ", re.sub(r"\r+\n?", "\n", text))


def numbers(version: str) -> Version:
    """(5, 15, 153, 1) for `5.15.153.1-2`, and () for what does not begin with a number."""
    found = re.match(r"\d{1,9}(\.\d{1,9})*", version)
    return tuple(map(int, found[0].split("."))) if found else ()


class WslVersions(NamedTuple):
    """What `wsl --version` prints."""

    wsl: str
    kernel: str
    """The kernel that WSL ships. A custom one may be running in its place."""
    windows_build: int


def wsl_versions(text: str) -> WslVersions | None:
    """From `wsl --version`."""
    found = _WSL_VERSIONS.search(text)
    return WslVersions(found[1], found[2], int(found[3])) if found else None


def wsl_kernels(text: str) -> list[str]:
    """From `uname`, `/proc/version`, or `wsl --status` of the WSL that is built into Windows."""
    kernels = _WSL_KERNEL.findall(text)
    if not kernels and "WSL" in text and not wsl_versions(text):
        kernels = _INBOX_KERNEL.findall(text)
    if re.fullmatch(r"[4-6](\.\d+){3}", text.strip()):  # only WSL's kernels have four numbers
        kernels = [text.strip()]
    return list(dict.fromkeys(kernels))


class Distro(NamedTuple):
    """One row of `wsl --list --verbose`."""

    name: str
    is_running: bool
    version: int


def distros(text: str) -> list[Distro]:
    """From `wsl --list --verbose`, which is never translated."""
    rows = re.findall(r"(?<!\S)(\S+) +(Running|Stopped) +([12]) *$", text, re.MULTILINE)
    return [Distro(name, state == "Running", int(version)) for name, state, version in rows]


def dwords(text: str) -> dict[str, int]:
    """From `reg query`, by names in lower case. A value of another type does nothing, so it is left out."""
    rows = re.findall(r"\b(\w+) +REG_DWORD +0x([0-9a-fA-F]{1,8}) *$", text, re.MULTILINE)
    return {name.lower(): int(value, 16) for name, value in rows}


def interop_is_enabled(text: str) -> bool | None:
    """From the entries in binfmt_misc. None if there is none for Windows programs."""
    states = re.findall(r"\b(enabled|disabled) *\n.*interpreter /init *$", text, re.MULTILINE)
    return "enabled" in states if states else None


def ini_booleans(text: str) -> dict[str, bool]:
    """The true-or-false settings of `wsl.conf` or `.wslconfig`, by `section.key` in lower case.

    `configparser` would give up on a file that WSL reads by skipping a bad line.
    """
    section, found = "", {}
    for line in text.lower().splitlines():
        if heading := re.match(r"[\s\ufeff]*\[(\w+)\]", line):
            section = heading[1]
        elif setting := re.match(r'\s*(\w+)\s*=\s*"?(true|false|1|0)\b', line):
            found[f"{section}.{setting[1]}"] = setting[2] in ("true", "1")
    return found


class Smi(NamedTuple):
    """What the doctor uses of nvidia-smi's table."""

    tool: str
    driver: str
    pids: list[int] | None
    """None if the text lacks the process list."""
    is_tcc: bool
    cuda: str | None
    has_unread_fields: bool
    """Whether a GPU's row has ERR! in place of a value."""

    @property
    def is_from_wsl(self) -> bool:
        """Under WSL2 the tool has a Linux version, and the driver a Windows one with only two numbers."""
        return self.tool != self.driver and len(numbers(self.driver)) == 2


def smi(text: str) -> Smi | None:
    """From the table that nvidia-smi prints."""
    if not (header := re.search(r"NVIDIA-SMI (\d[\d.]*) +(?:Driver|KMD) Version: (\d[\d.]*)", text)):
        return None
    pids = [int(row[2]) for row in SMI_PROCESS.finditer(text)]
    cuda = re.match(r" +CUDA (?:UMD )?Version: (\S+)", text[header.end() :])
    return Smi(
        tool=header[1],
        driver=header[2],
        pids=pids if pids or "No running processes found" in text else None,
        is_tcc=bool(re.search(r"\| +\d+ [^|\n]* TCC +\|", text)),
        cuda=cuda[1] if cuda else None,
        has_unread_fields=bool(re.search(r"\|[^|\n]{0,60}(?<!Version: )ERR![^|\n]{0,60}\|", text)),
    )


def lacks_process_memory(text: str) -> bool:
    """From `nvidia-smi --query-compute-apps=pid,used_memory --format=csv`, with or without the name."""
    return bool(re.search(r"(?<!\S)(?<!, )\d+,( [^\d,\n][^,\n]{0,200},)? \[N/A\]", text))


def l4t_release(text: str) -> str | None:
    """From `/etc/nv_tegra_release`."""
    found = re.search(r"# R(\d+) \(release\), REVISION: (\d+(?:\.\d+)*)", text)
    return f"{found[1]}.{found[2]}" if found else None
