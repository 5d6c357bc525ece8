"""What Windows processes are called, and which of them draw the desktop."""

from collections import deque

SYSTEM_PID = 4
VM_NAMES = "vmwp.exe", "vmmem.exe", "vmmemwsl.exe"
"""The processes that a virtual machine's work may be counted under. Only the first has been reported."""

_DISPLAY = {
    "compositor": "dwm csrss winlogon logonui",
    "shell": "explorer sihost shellhost shellexperiencehost startmenuexperiencehost searchhost searchapp "
    "textinputhost applicationframehost systemsettings lockapp widgets taskmgr",
    "terminals": "windowsterminal openconsole conhost alacritty wezterm-gui mintty",
    "editors": "code cursor devenv notepad notepad++ sublime_text zed pycharm64 idea64 clion64",
    "browsers": "msedge msedgewebview2 chrome firefox brave opera vivaldi",
    "WSLg's window": "msrdc mstsc",
}
DISPLAY_NAMES = (
    *(f"{name}.exe" for names in _DISPLAY.values() for name in names.split()),
    "docker desktop.exe",
    "System",  # it pages memory for everyone, the job included
    "weston",  # WSLg, inside the VM
    "Xwayland",
)


class Directory:
    """The latest lists of Windows processes. Pids are soon used again, so a name holds only for a time."""

    def __init__(self) -> None:
        self._lists: deque[tuple[int, dict[int, str]]] = deque(maxlen=64)

    def add(self, t_ns: int, names: dict[int, str]) -> None:
        self._lists.append((t_ns, names))

    def name(self, pid: int, t_ns: int) -> str | None:
        """Of a process that was alive then: an earlier list could show its predecessor."""
        if pid == SYSTEM_PID:
            return "System"
        name = next((names for listed_ns, names in self._lists if listed_ns >= t_ns), {}).get(pid)
        return f"{name.lower()}.exe" if name else None

    def may_name_successor(self, pid: int, start_ns: int, end_ns: int) -> bool:
        """For a process that was alive in that period: whether it fell between two lists that disagree."""
        before = [names.get(pid) for listed_ns, names in self._lists if listed_ns < start_ns]
        after = [names.get(pid) for listed_ns, names in self._lists if listed_ns > end_ns]
        return len(before) + len(after) == len(self._lists) and before[-1:] != after[:1]
