"""Masks the secrets in a command line. A value is one by the name before it, by its place, or by its form.

The words are joined with NUL, as in `/proc`, so that one rule covers both separate arguments and the text of
`sh -c`. In doubt a value is masked.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

MASK = "***"

_NAME = re.compile(r"""(?<![\w.-])([\w.-]+)(?:\\?["']?\]?(?: *(=) *| *(:)(?!:|//) *)|["'], *|[ \t\0]+)""")
_NAME_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SECRET_PART = re.compile(
    r".*(token|secret|passw(or)?d|passphrase|credential)|(.*secret|password|credential|cred|cookie)s?"
    r"|.*(api|access|secret|private|auth|master|account|license)keys?|pass|pw|pat|auth|authorization|bearer|jwt"
)
_SECRET_ENDING = re.compile(r"keys?|sig|signature|.+pwd|(ssh|db|pg)pass")
_HARMLESS_FIRST = re.compile(r"max|min|num|no|eos|bos|pad|unk|mask|sep|cls|stop|sort")
_NEVER_HARMLESS = {"api", "auth", "access", "secret", "password"}
_HARMLESS_LAST = re.compile(r"file|path|dir|stdin|env|name|type|mode|ids?|len|length|size|count|limit|py|sh")
_HEADERS = ("authorization", "cookie")

_QUOTED = r"""\$?'[^'\0]*'?|"(?:\\[^\0]|[^"\\\0])*"?|\\"[^\0]*?\\\""""
_BARE = r"""(?:\\[^\0]|[^\s\0"'\\;]|;(?![\s\0]|$))+"""
_SHELL_WORD = re.compile(rf"(?:{_QUOTED})+|{_BARE}")
_ONE_QUOTATION = re.compile(r"""(\\?["'])(.*)\1""", re.DOTALL)
_HEADER_VALUE = re.compile(rf"""{_QUOTED}|(?:\w+ )?[^"'\n\0]+""")
_REST_OF_ARGUMENT = re.compile(r"[^\0]+")
_OPTION = re.compile(r"--?[a-zA-Z][a-z0-9_.-]*(?![^=\s\0])")
_SCRIPT_FOLLOWS = re.compile(r"[\0]-[a-z]*c\0$")

_GAP = r"[ \0]+"
_SAME_COMMAND = r"(?![^ \0])[^;|&\n]{0,400}?[ \0]"
_BEFORE_A_SECRET = re.compile(
    rf"\bBearer +"
    rf"|\b(?:mysql\w*|mariadb){_SAME_COMMAND}-p"
    rf"|\b(?:sshpass|login|mongo\w*){_SAME_COMMAND}-p[ \0]*"
    rf"|\bredis-cli{_SAME_COMMAND}-a{_GAP}"
    rf"|\bwandb{_GAP}login{_GAP}(?:--\S+?{_GAP})*(?!-)"
    rf"""|[ \0](?:-u[ \0]*|--(?:proxy-)?user[= \0]+)["']?[\w.@-]+:(?!\d+(?![^ \0]))"""
)
_SECRET_FORMS = re.compile(
    # A URL's password. The end of the text may be where a long command line was cut.
    r"""://[^\s\0/:\[]*:(?!\d+(?:[/,]|$))([^\s\0"']{1,1000}(?=@)|[^\s\0"'@/]+$)"""
    r"|://([\w-]{20,})(?=@|:x-oauth-basic@)"
    r"|hooks\.slack\.com/services/([\w/]+)"
    r"|(-----BEGIN [A-Z ]*PRIVATE KEY[^\0]*)"
    r"|(?<![A-Za-z0-9_-])("
    r"(?:hf_|gh[pousr]_|gsk_|npm_|xai-|dapi)[A-Za-z0-9]{20,}|(?:AKIA|ASIA)[A-Z0-9]{16}"
    r"|(?:sk-|sk_live_|github_pat_|glpat-|xox[a-z]-|nvapi-|pypi-|wandb_v1_|AIza|ya29\.)[\w-]{20,}"
    r"|eyJ[\w-]{8,}\.[\w.-]{8,})"
)

_Span = tuple[int, int]


@lru_cache(1024)
def masked(command: tuple[str, ...]) -> tuple[str, ...]:
    """Masking what is already masked changes nothing."""
    text = "\0".join(command)
    pieces, at = [], 0
    for start, end in sorted([*_by_name(text), *_by_place(text), *_by_form(text)]):
        if start >= at:
            pieces += [text[at:start], MASK]
        at = max(at, end)
    return tuple("".join([*pieces, text[at:]]).split("\0")) if pieces else command


def _by_name(text: str) -> Iterator[_Span]:
    """`--api-key x`, `HF_TOKEN=x`, `"password": "x"`, `?token=x` and `Authorization: Basic x`."""
    ends: dict[re.Pattern[str], int] = {}  # a value inside another is not read again
    for found in _NAME.finditer(text):
        (name, equals, colon), at = found.groups(), found.end()
        before = text[max(0, found.start() - 8) : found.start()]
        if not _is_secret_name(name) or before.endswith("/"):
            continue
        is_setting = name.startswith("-") or "_" in name or "." in name
        if not (equals or colon) and (not is_setting or _OPTION.match(text, at)):
            continue
        if colon and name.lower().endswith(_HEADERS):
            pattern = _HEADER_VALUE
        elif text[at - 1] == "\0" or (before.endswith("\0") and not _SCRIPT_FOLLOWS.search(before)):
            pattern = _REST_OF_ARGUMENT
        else:
            pattern = _SHELL_WORD
        if at >= ends.get(pattern, 0) and (value := pattern.match(text, at)):
            ends[pattern] = value.end()
            yield _inside_quotes(value)


@lru_cache(1024)
def _is_secret_name(name: str) -> bool:
    parts = [part.lower() for part in _NAME_PART.findall(name)]
    if not parts or _HARMLESS_LAST.fullmatch(parts[-1]):
        return False
    if _HARMLESS_FIRST.fullmatch(parts[0]) and _NEVER_HARMLESS.isdisjoint(parts):
        return False
    pairs = list(map(str.__add__, parts, parts[1:]))
    keys = (pair for pair in pairs if pair.endswith("key"))
    has_secret_part = any(map(_SECRET_PART.fullmatch, [*parts, *keys]))
    return has_secret_part or any(map(_SECRET_ENDING.fullmatch, [parts[-1], *pairs[-1:]]))


def _by_place(text: str) -> Iterator[_Span]:
    """`Bearer x`, `curl -u name:x`, and the programs that take a password after a short option."""
    for found in _BEFORE_A_SECRET.finditer(text):
        pattern = _REST_OF_ARGUMENT if found[0].endswith("\0") else _SHELL_WORD
        if value := pattern.match(text, found.end()):
            yield _inside_quotes(value)


def _inside_quotes(value: re.Match[str]) -> _Span:
    quoted = _ONE_QUOTATION.fullmatch(value.string, *value.span())
    return quoted.span(2) if quoted else value.span()


def _by_form(text: str) -> Iterator[_Span]:
    return (found.span(found.lastindex or 0) for found in _SECRET_FORMS.finditer(text))
