"""Tab, pressed in real shells. A shell that is not installed is skipped."""

import os
import pty
import shutil
import subprocess
import sys

import pytest

SHELLS = {
    "bash": (["bash", "--norc", "-i"], 'eval "$(gpuwitness completion bash)"'),
    "zsh": (
        ["zsh", "-fi"],
        'bindkey -e; autoload compinit; compinit -uD; eval "$(gpuwitness completion zsh)"',
    ),
    "fish": (["fish", "--no-config", "-c"], "gpuwitness completion fish | source"),
}
LINES = {
    "self": "selftest",
    "run --kern": "--kernels",
    "run --accept s": "sampled",
    "report my": "my-run.gpuw",
    "run --wait -- python tr": "train.py",
}


def completed(shell, folder):
    """The last word of each line. fish can be asked; the others get keys, of which ^A goes to the start."""
    line, setup = SHELLS[shell]
    environment = os.environ | {"PATH": f"{folder}/bin:{os.environ['PATH']}", "HOME": str(folder)}
    options = {"cwd": folder, "env": environment | {"TERM": "xterm"}, "timeout": 60, "check": True}
    if shell == "fish":
        asks = [f"complete -C 'gpuwitness {each}' | cut -f1 >>words" for each in LINES]
        subprocess.run([*line, "\n".join([setup, *asks])], **options)
    else:
        keys = [f"gpuwitness {each}\t\x01last " for each in LINES]
        keyboard, terminal = pty.openpty()
        with open(keyboard, "wb", 0) as keyboard, open(terminal, "wb") as terminal:
            keyboard.write(
                "\n".join([setup, 'last() { echo "${@: -1}" >>words; }', *keys, "exit\n"]).encode()
            )
            subprocess.run(
                line, stdin=terminal, stdout=terminal, stderr=terminal, start_new_session=True, **options
            )
    return (folder / "words").read_text().split()


@pytest.mark.parametrize("shell", SHELLS)
def test_commands_options_choices_and_files_are_completed(shell, tmp_path):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    for name in ("my-run.gpuw", "train.py"):
        (tmp_path / name).touch()
    (tmp_path / "bin").mkdir()
    (program := tmp_path / "bin" / "gpuwitness").write_text(
        f'#!/bin/sh\nexec "{sys.executable}" -m gpuwitness "$@"'
    )
    program.chmod(0o755)
    assert completed(shell, tmp_path) == list(LINES.values())
