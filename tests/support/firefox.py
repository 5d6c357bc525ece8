"""Debian's Firefox, driven over Marionette, its own protocol: Playwright needs a patched build.

A `Tab` has the few methods of Playwright's page that the tests of both browsers use.
"""

import base64
import json
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

EXECUTABLE = shutil.which("firefox-esr")
_PREFERENCES = {"marionette.port": 0, "network.dns.disabled": True, "ui.useOverlayScrollbars": 1}


class Tab:
    """A page in a frame, since a window cannot be as narrow as a phone."""

    def __init__(self, stream, folder):
        self._stream, self._folder = stream, folder
        self._receive()
        self._call("NewSession")
        self._call("SetWindowRect", width=1400, height=1000)

    def goto(self, url, width, height=800):
        frame = f'<body style="margin:0"><iframe src="{url}" width={width} height={height} frameborder=0>'
        (host := self._folder / "frame.html").write_text(frame)
        self._call("Navigate", url=host.as_uri())
        self._call("SwitchToFrame", id=0)

    def evaluate(self, expression):
        return self._call("ExecuteScript", script=f"return {expression}", args=[])

    def click(self, selector):
        self._call("ElementClick", id=self._find(selector))

    def type(self, selector, text):
        self._call("ElementClear", id=(element := self._find(selector)))
        self._call("ElementSendKeys", id=element, text=text.replace("\n", "\ue007"))

    def drag(self, start, end):
        moves = [{"type": "pointerMove", "x": round(x), "y": round(y)} for x, y in (start, end)]
        steps = [moves[0], {"type": "pointerDown", "button": 0}, moves[1], {"type": "pointerUp", "button": 0}]
        self._call("PerformActions", actions=[{"type": "pointer", "id": "mouse", "actions": steps}])

    def screenshot(self, path):
        self._call("SwitchToParentFrame")
        Path(path).write_bytes(base64.b64decode(self._call("TakeScreenshot", id=self._find("iframe"))))
        self._call("SwitchToFrame", id=0)

    def _find(self, selector):
        (element,) = self._call("FindElement", using="css selector", value=selector).values()
        return element

    def _call(self, command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert not error, error
        return result.get("value") if result else None

    def _receive(self):
        length = b"".join(iter(lambda: self._stream.read(1).strip(b":"), b""))
        return json.loads(self._stream.read(int(length)))


@contextmanager
def tab():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        lines = (f'user_pref("{key}", {json.dumps(value)});\n' for key, value in _PREFERENCES.items())
        Path(name, "user.js").write_text("".join(lines))
        words = [EXECUTABLE, "--headless", "--marionette", "--no-remote", "--profile", name]
        with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as firefox:
            try:
                address = "127.0.0.1", _port(Path(name, "MarionetteActivePort"), firefox)
                with socket.create_connection(address, 120) as link, link.makefile("rwb") as stream:
                    yield Tab(stream, Path(name))
            finally:
                firefox.kill()


def _port(path, firefox):
    deadline = time.monotonic() + 120
    while not (path.exists() and path.read_text()):
        assert firefox.poll() is None and time.monotonic() < deadline, "Firefox did not start"
        time.sleep(0.05)
    return int(path.read_text())
