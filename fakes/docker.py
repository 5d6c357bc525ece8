"""A synthetic docker for the GPU of `fakes.live`. It has one container, and talks to no real daemon.

    python -m fakes.docker daemon              starts what the client asks for, as its own children
    python -m fakes.docker client ARGUMENT...  takes its own options only as --name=value, but for --context

They meet in the folder named by `SYNTHETIC_GPU`, where `asked` logs the client's calls. The container's
name is `box`, and `start` runs the command in the file `entrypoint`.
"""

import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

ID = "0123456789abcdef" * 4
CGROUP = f"0::/system.slice/docker-{ID}.scope"


def install(folder):
    """Makes the clients, and a sudo that changes nothing. Returns a PATH that has them first."""
    (programs := folder / "bin").mkdir()
    client = shlex.join([sys.executable, "-m", "fakes.docker", "client"])
    scripts = dict.fromkeys(("docker", "podman", "nerdctl"), f'exec {client} "$@"')
    scripts["sudo"] = 'while :; do case $1 in -u) shift 2;; -*) shift;; *) exec env "$@";; esac; done'
    for name, script in scripts.items():
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)
    return f"{programs}:/usr/bin:/bin"


def inside(command):
    """The command, as a process of the container."""
    return ["sh", "-c", f'echo {CGROUP} > "$SYNTHETIC_GPU/cgroup-$$"; exec "$@"', "sh", *command]


def daemon(folder):
    running = {}
    while True:
        for wish in folder.glob("*.wish"):
            if wish not in running:
                running[wish] = subprocess.Popen(inside(json.loads(wish.read_text())))
            elif running[wish].poll() is not None:
                wish.unlink()
        time.sleep(0.01)


def client(folder, words):
    with (folder / "asked").open("a") as log:
        print(shlex.join(words), file=log)
    context = words.pop(1) if words[0] == "--context" else os.environ.get("DOCKER_CONTEXT", "default")
    if context != os.environ.get("SYNTHETIC_CONTEXT", "default"):
        sys.exit("Cannot connect to the Docker daemon")
    while words[0].startswith("-") or words[0] in ("container", "compose"):
        words.pop(0)
    verb, options, label = words.pop(0), {}, folder / "label"
    while words and words[0].startswith("-"):
        options |= [words.pop(0).partition("=")[::2]]
    if verb == "inspect":
        print(ID) if words[-1] == "box" else sys.exit(f"No such container: {words[-1]}")
    elif verb == "ps" and words:
        print(ID if words == ["service"] else "")
    elif verb == "ps":
        print(ID if label.exists() and options["--filter"] == f"label={label.read_text()}" else "")
    else:
        if "--cidfile" in options:
            Path(options["--cidfile"]).write_text(ID)
        label.write_text(options.get("--label", ""))
        command = shlex.split((folder / "entrypoint").read_text()) if verb == "start" else words[1:]
        (draft := folder / str(os.getpid())).write_text(json.dumps(command))
        wish = draft.rename(draft.with_suffix(".wish"))
        while wish.exists():
            time.sleep(0.01)
        label.unlink(missing_ok=True)


if __name__ == "__main__":
    meeting = Path(os.environ["SYNTHETIC_GPU"])
    daemon(meeting) if sys.argv[1] == "daemon" else client(meeting, sys.argv[2:])
