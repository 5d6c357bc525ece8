"""The names that the user docs show, as the product has them, a line for each.

`python -m tests.contracts.public` adds what is new to the list. It never takes a line out.
"""

import inspect
import json
import re
from pathlib import Path
from subprocess import DEVNULL, Popen

import click
import msgspec
from click.testing import CliRunner
from msgspec import inspect as types
from prometheus_client.parser import text_string_to_metric_families

import gpuwitness
from fakes import paths
from fakes.cluster import Crowd
from gpuwitness import probe
from gpuwitness.analysis.verdict.decide import ALL_RULES
from gpuwitness.cli import cli, run
from gpuwitness.doctor.findings import Diagnosis
from gpuwitness.pipelines.timeline import events
from gpuwitness.report.accounts import Account
from gpuwitness.report.notes import NOTES
from gpuwitness.views.prometheus.counters import Detail
from gpuwitness.views.prometheus.exporter import Exporter
from gpuwitness.views.prometheus.server import Server
from tests.support.serving import GPUWITNESS, get, play

FOLDER = paths.DATA / "compatibility"
LIST = FOLDER / "public.txt"
_PAGES = [
    paths.ROOT / "README.md",
    *(paths.ROOT / "docs").rglob("*.md"),
    paths.ROOT / "docs" / "report.schema.json",
]
_TEXT = " ".join(page.read_text("utf-8") for page in _PAGES).replace("gpuwitness_", "")
_DOCUMENTED = {*re.findall(r"[A-Za-z][\w-]+", _TEXT), "__enter__", "enter__", "exit__"}

_FAILURES = ("report", "report absent", "run --absent -- true", "run -- /", "run -- ./absent")
_WORDED_IN_PLACE = re.compile(r'\b(?:(?:Reason|Caveat|[Ff]inding|Symptom)\(\s*|CoverageGap\(.*, )"(\w+)"')


def listed():
    return set(LIST.read_text().splitlines())


def found():
    parts = api, commands, exit_statuses, json_keys, tables, codes, exporter
    return {line for part in parts for line in part()}


def is_documented(line):
    """Whether the manual has each name in the line, after the word that says what kind of line it is."""
    names = re.findall(
        r"[A-Za-z][\w-]+", re.sub(r"^\w+ (report,top|report-by)?|gpuwitness_|VALUE|=.*", "", line)
    )
    return set(names) - {"as", "argument", "label", "int", "str", "float", "bool"} <= _DOCUMENTED


def api():
    for module in (gpuwitness, probe):
        for name in module.__all__:
            yield from _member(f"api {module.__name__}.{name}", getattr(module, name))


def _member(name, member):
    yield name
    if inspect.isclass(member):
        for part, value in vars(member).items():
            if part[0] != "_" or part in ("__enter__", "__exit__"):
                yield from _member(f"{name}.{part}", value)
    if inspect.isfunction(member) or member in (gpuwitness.Monitor, gpuwitness.Rules):  # users make these
        named = (p for p in inspect.signature(member).parameters.values() if p.name not in ("self", "_"))
        for place, parameter in enumerate(named, 1):
            default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
            position = "" if parameter.kind is parameter.KEYWORD_ONLY else f" as argument {place}"
            yield f"{name}({parameter.name}{default}){position}"


def commands():
    context = click.Context(cli)
    by_name = {f"gpuwitness {name}": cli.get_command(context, name) for name in cli.list_commands(context)}
    for name, command in {"gpuwitness": cli, **by_name}.items():
        yield f"command {name}"
        for parameter in command.params:
            is_option = isinstance(parameter, click.Option)
            values = getattr(parameter.type, "choices", ["" if is_option and parameter.is_flag else "VALUE"])
            for flag in [*parameter.opts, *parameter.secondary_opts] if is_option else [""]:
                yield from (" ".join(f"command {name} {flag} {value}".split()) for value in values)


def exit_statuses():
    for ending, status in {**run.VERDICT_STATUS, "timed out": run.TIMED_OUT}.items():
        yield f"exit {status} gpuwitness run, {ending}"
    started = {line: Popen([*GPUWITNESS, *line.split()], stderr=DEVNULL) for line in _FAILURES}
    yield from (f"exit {process.wait()} gpuwitness {line}" for line, process in started.items())


def json_keys():
    report, snapshot, diagnosis = (
        set(_shape("", types.type_info(each))) for each in (gpuwitness.Report, gpuwitness.Snapshot, Diagnosis)
    )
    yield from (f"json {'report,top' if line in snapshot else 'report'} {line}" for line in report)
    yield from (f"json top {line}" for line in snapshot - report)
    yield from (f"json doctor {line}" for line in diagnosis)
    usage = json.loads(_printed("report", "--by", "user", "--json"))
    yield from (f"json report-by .{key}" for key in usage)
    yield from (f"json report-by .totals[].{key}" for key in usage["totals"][0])


def _shape(path, kind):
    """A line for each thing that a value may be."""
    match kind:
        case types.StructType() | types.NamedTupleType():
            for place, field in enumerate(kind.fields):
                by_place = getattr(kind, "array_like", True)
                inner = f"{path}[{place}:{field.name}]" if by_place else f"{path}.{field.encode_name}"
                yield from _shape(inner, field.type)
        case types.UnionType():
            for each in kind.types:
                yield from _shape(path, each)
        case types.CollectionType():
            yield from _shape(f"{path}[]", kind.item_type)
        case types.TupleType():
            for place, each in enumerate(kind.item_types):
                yield from _shape(f"{path}[{place}]", each)
        case types.DictType():
            yield from _shape(f"{path}{{}}", kind.value_type)
        case types.LiteralType():
            yield from (f"{path} {_as_json(value)}" for value in kind.values)
        case types.NoneType():
            pass  # a reader cannot miss a null
        case _:
            yield f"{path} {type(kind).__name__.removesuffix('Type').lower()}"


def _as_json(value):
    return msgspec.json.encode(value).decode()


def tables():
    for name, options in ("report", "--by user --csv"), ("timeline", "--format csv -o -"):
        header = _printed(name, *options.split()).partition("\n")[0]
        yield from (f"csv {name} {place:02} {title}" for place, title in enumerate(header.split(","), 1))
    for line in _printed("timeline", "--format", "jsonl", "-o", "-").splitlines():
        event = json.loads(line)
        yield from (f"json timeline {event['kind']} .{key}" for key in event)
    yield from (f"json timeline {line}" for line in _shape(".kind", types.type_info(events.Kind)))


def _printed(command, *options):
    result = CliRunner().invoke(cli, [command, str(FOLDER / "intruder.gpuw"), *options])
    assert result.exit_code == 0, result
    return result.stdout


def codes():
    sources = " ".join(path.read_text("utf-8") for path in Path(gpuwitness.__file__).parent.rglob("*.py"))
    return (
        f"code {code}"
        for code in (*(rule.code for rule in ALL_RULES), *NOTES, *_WORDED_IN_PLACE.findall(sources))
    )


def exporter():
    served = Exporter(Detail(per_process=True, commands=True), is_replay=True)
    list(play(Crowd(3).frames(), served))
    for family in text_string_to_metric_families(served.scrape().decode()):
        name = f"{family.name}_total" if family.type == "counter" else family.name
        if name.startswith("gpuwitness_"):
            yield f"metric {name} {family.type}"
            yield from (f"metric {name} label {key}" for sample in family.samples for key in sample.labels)
    yield from (f"metric of a workload label {key}" for key in Account._fields)  # an empty one is left out
    with Server("127.0.0.1", 0, served) as server:
        server.start()
        yield from (f"route {path}" for path in ("/metrics", "/healthz") if get(server.url + path)[0] != 404)


if __name__ == "__main__":
    before, now = listed(), set(filter(is_documented, found()))
    LIST.write_text("".join(f"{line}\n" for line in sorted(before | now)))
    print(*sorted(now - before) or ["Nothing is new."], sep="\n")
