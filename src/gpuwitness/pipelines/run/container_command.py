"""Reads a command line of docker, podman or nerdctl, far enough to say which container it means."""

import os
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

CLIENTS = ("docker", "podman", "nerdctl")

_Options = dict[str, str]
_TakesValue = Callable[[str], bool]


def _only(names: str) -> _TakesValue:
    return set(names.split()).__contains__


def _all_but(names: str) -> _TakesValue:
    return lambda name: name not in names.split()


# Which options take a value. Those of the three clients are listed together.
_WRAPPERS = {
    "env": _only("-u -C -S --unset --chdir --split-string"),
    "sudo": _only(
        "-a -C -c -D -g -p -R -r -T -t -U -u --auth-type --close-from --login-class --chdir --group --host "
        "--prompt --chroot --role --command-timeout --type --other-user --user"
    ),
}
_GLOBAL = _all_but(
    "-D -r --debug --debug-full --experimental --insecure-registry --kube-hide-dupe --noout --remote "
    "--selinux-enabled --syslog --tls --tlsverify --trace --transient-store"
)
_COMPOSE = _all_but("--all-resources --compatibility --dry-run --no-ansi --verbose")
_VERBS = {
    "run": _all_but(
        "-d -i -P -q -t --detach --disable-content-trust --env-host --help --http-proxy --init --interactive "
        "--no-healthcheck --no-hostname --no-hosts --oom-kill-disable --passwd --privileged --publish-all "
        "--quiet --read-only --read-only-tmpfs --replace --rm --rmi --rootfs --sig-proxy --tls-verify --tty "
        "--unsetenv-all --use-api-socket"
    ),
    "exec": _only(
        "-e -u -w --cidfile --detach-keys --env --env-file --index --preserve-fd --preserve-fds --user "
        "--workdir"
    ),
    "start": _only("-f --checkpoint --checkpoint-dir --detach-keys --filter"),
}


class ContainerCommand(NamedTuple):
    """`[env|sudo ...] CLIENT [OPTION...] [container|compose ...] VERB [OPTION...] [ARGUMENT...]`."""

    client: list[str]
    """The words that reach the same daemon: the wrappers, the client and its own options."""
    program: str
    sudo: _Options | None
    """Its options, if it is among the wrappers."""
    is_compose: bool
    verb: str
    options_at: int
    """Where the verb's options begin."""
    options: _Options
    arguments: list[str]


def parse(command: Sequence[str]) -> ContainerCommand | None:
    """None for any other command."""
    words, at, sudo = [*command, ""], 0, None
    while (program := os.path.basename(words[at])) in _WRAPPERS:
        options, at = _options(words, at + 1, _WRAPPERS[program])
        if program == "env" and options.keys() & {"-S", "--split-string"}:
            return None
        sudo = options if program == "sudo" else sudo
        while re.match(r"\w+=|-$", words[at]):
            at += 1
    if program == "docker-compose":
        client = [*words[:at], os.path.join(os.path.dirname(words[at]), "docker")]
    elif program in CLIENTS:
        client = words[: (at := _options(words, at + 1, _GLOBAL)[1])]
    else:
        return None
    if is_compose := program == "docker-compose" or words[at] == "compose":
        at = _options(words, at + 1, _COMPOSE)[1]
    elif words[at] == "container":
        at += 1
    if (verb := words[at]) not in _VERBS:
        return None
    options, end = _options(words, at + 1, _VERBS[verb])
    arguments = words[end:-1]
    if verb == "start" and arguments:  # its options may also follow the name
        options |= _options(words, end + 1, _VERBS[verb])[0]
    return ContainerCommand(client, program, sudo, is_compose, verb, at + 1, options, arguments)


def _options(words: list[str], at: int, takes_value: _TakesValue) -> tuple[_Options, int]:
    """Those from `at` on, and where they end. The last of the words is an empty one."""
    found: _Options = {}
    while (word := words[at]).startswith("-") and word != "-":
        at += 1
        if word == "--":
            break
        name, equals, value = word.partition("=")
        if not word.startswith("--"):  # as in -it, -p80:80 or -ie NAME
            for index, letter in enumerate(name[1:], 2):
                found[name := f"-{letter}"] = ""
                if takes_value(name):
                    equals, value = word[index:], word[index:].removeprefix("=")
                    break
        if takes_value(name) and not equals:
            value, at = words[at], min(at + 1, len(words) - 1)
        found[name] = value
    return found, at
