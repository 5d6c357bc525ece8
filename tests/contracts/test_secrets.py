"""Secrets, and other people's arguments, reach no output. Every secret here is made up."""

import json
import os
import pwd
import shlex
import shutil
import sqlite3
import stat
import subprocess
import zlib
from contextlib import closing

import msgspec
import pytest
from click.testing import CliRunner

import gpuwitness
from fakes import live
from fakes.live import until_visited
from gpuwitness.cli import cli
from gpuwitness.evidence.job import Job
from gpuwitness.evidence.processes import Process
from gpuwitness.evidence.secrets import masked
from gpuwitness.report.arguments import program_and_script
from gpuwitness.storage.capture.writer import CaptureWriter
from tests.support import recordings
from tests.support.serving import get, serving

SECRET = "Zq8planted0Zq8planted0"
SPELLINGS = [
    "serve --api-key=@",
    "serve --api-key @ --port 80",
    "serve --apiKey @",
    "serve --hf_token @",
    "serve '--password=two words @'",
    "serve --NotebookApp.token=@",
    "train wandb.api_key=@ lr=3",
    "java -Ddb.password=@",
    "env HF_TOKEN=@ job",
    "docker run -e AWS_SECRET_ACCESS_KEY=@ image",
    "docker run --env=OPENAI_API_KEY=@ image",
    "env MAX_API_KEY=@ job --use_auth_token=@",
    "srun --export=ALL,HF_TOKEN=@ job",
    "env PGPASSWORD=@ psql",
    """sh -c 'export WANDB_API_KEY="@ @"; job'""",
    "sh -c 'job --token @ && next'",
    """serve --config '{"model": "m", "api_key": "@"}'""",
    "curl -H 'Authorization: Bearer @'",
    "curl -H 'X-Api-Key: @'",
    "curl -u name:@",
    "job postgres://name:@%host.example/db",
    "job 'https://host.example/data?part=1&token=@'",
    "job 'https://host.example/data?X-Amz-Signature=@'",
    "mysql -p@",
    "wandb login @",
    "job hf_@",
    "job sk-@",
    "job ghp_@",
]


def planted(spelling):
    return tuple(shlex.split(spelling.replace("@", SECRET).replace("%", "@")))


WORDS = [word for spelling in SPELLINGS for word in planted(spelling)]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_secret_is_masked_and_the_rest_stays(spelling):
    words = masked(planted(spelling))
    assert "planted" not in str(words) and masked(words) == words
    assert all(old == new for old, new in zip(planted(spelling), words, strict=True) if SECRET not in old)


@pytest.mark.parametrize(
    "line",
    [
        "vllm serve org/model --max-num-batched-tokens 8192 --tokenizer org/model --max_tokens=5",
        "python tokenize.py --eos-token '</s>' --token-file /run/token --use-auth-token --epochs 3",
        "docker run -u 1000:1000 -p 80:80 image --url http://localhost:8000/v1",
        "python /data/secrets/train.py --keyframes 10 --passes 2",
    ],
)
def test_ordinary_arguments_stay(line):
    assert masked(words := tuple(shlex.split(line))) == words


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        ("python3 -u -W ignore train.py --data /private", "python3 train.py"),
        ("/usr/bin/python3.12 -m vllm.server --model private", "/usr/bin/python3.12 -m vllm.server"),
        ("python -c private", "python"),
        ("bash run.sh private", "bash run.sh"),
        ("ffmpeg -i private.mp4", "ffmpeg"),
        ("./bench private", "./bench"),
        ("'worker: private title'", "worker:"),
    ],
)
def test_the_program_and_the_script_are_kept(line, kept):
    assert program_and_script(shlex.split(line)) == kept.split()


def unpacked(capture):
    with closing(sqlite3.connect(capture)) as db:
        rows = db.execute("SELECT frames FROM chunks UNION ALL SELECT frames FROM checkpoints")
        return capture.read_bytes() + b"".join(zlib.decompress(frames) for (frames,) in rows)


def outputs_of(capture, folder):
    """Everything that can be made of a capture, by the command that makes it."""
    lines = [
        *("report", "report --json", "report --by user --csv", "report --html OUT"),
        *(f"timeline --format {name} -o OUT" for name in ("perfetto", "jsonl", "csv")),
        *(
            "top --replay",
            "top --json --replay",
            "report --json --arguments",
            "top --json --arguments --replay",
        ),
    ]
    found = {"load": msgspec.json.encode(gpuwitness.load(capture))}
    for line in lines:
        (out := folder / "out").write_bytes(b"")
        result = CliRunner().invoke(cli, [*line.replace("OUT", str(out)).split(), str(capture)])
        assert result.exit_code == 0, result.output
        found[line] = result.output.encode() + out.read_bytes()
    return found


def holding(text, outputs):
    return {name for name, content in outputs.items() if text.encode() in content}


def test_no_output_of_a_live_run_has_a_secret(tmp_path):
    """`theirs` and `ours` are harmless arguments, which show that the search would find something."""
    environment, visit = live.environment(tmp_path), shlex.join([*live.job(0.4), "theirs", *WORDS])
    neighbour = ["sh", "-c", f"until [ -s {tmp_path}/gpu.log ]; do sleep 0.01; done; exec {visit}"]
    job = ["sh", "-c", 'exec "$@"', f"TOKEN={SECRET}", *until_visited(tmp_path), "ours", *WORDS]
    files = {"-o": tmp_path / "capture", "--json": tmp_path / "json", "--html": tmp_path / "html"}
    server = "--history", tmp_path / "history", "--commands", "--per-process"
    with (
        serving(*server, program=live.GPUWITNESS, env=environment) as node,
        subprocess.Popen(neighbour, env=environment),
    ):
        run = live.gpuwitness(tmp_path, "run", *(word for pair in files.items() for word in pair), "--", *job)
        node.page_when(lambda page: (page.sum("workload_held_seconds_total") or 0) >= 0.5)
        metrics = get(f"{node.url}/metrics")[1]
        node.process.terminate()
        node.process.wait(10)
    assert run.returncode == 121
    outputs = outputs_of(files["-o"], tmp_path) | {
        "capture": unpacked(files["-o"]),
        "history": b"".join(map(unpacked, (tmp_path / "history").glob("*.gpuw"))),
        "run --json": files["--json"].read_bytes(),
        "run --html": files["--html"].read_bytes(),
        "run": run.stderr.encode(),
        "metrics": metrics,
    }
    assert not holding("planted", outputs)
    asked = {"capture", "history", "report --json --arguments", "top --json --arguments --replay"}
    own = {"top --replay", "top --json --replay"} if os.geteuid() else set()  # the neighbour is ours too
    assert asked <= holding("theirs", outputs) <= asked | own
    assert "ours" in json.loads(outputs["run --json"])["job"]["command"]
    assert stat.S_IMODE(files["-o"].stat().st_mode) == 0o600


def test_no_output_of_an_older_capture_has_a_secret(tmp_path):
    with closing(CaptureWriter(capture := tmp_path / "older")) as writer:
        for frame in recordings.frames.__wrapped__("both-saturated"):
            for record in frame.records:
                if isinstance(record, Process | Job):
                    msgspec.structs.force_setattr(record, "command", ("job", *WORDS))
            writer.feed(frame)
    outputs = outputs_of(capture, tmp_path)
    assert SECRET.encode() in unpacked(capture) and not holding("planted", outputs)
    assert {"report --json", "report --html OUT", "timeline --format csv -o OUT"} <= holding("=***", outputs)


def test_a_setting_that_is_taken_for_the_program_is_masked_in_the_error(tmp_path):
    result = live.gpuwitness(tmp_path, "run", "--", f"HF_TOKEN={SECRET}", "job")
    assert (result.returncode, result.stderr) == (
        127,
        "gpuwitness: cannot run HF_TOKEN=***: No such file or directory\n",
    )


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_under_user_the_outputs_are_that_users(tmp_path):
    files = {option: tmp_path / option.strip("-") for option in ("-o", "--json", "--html")}
    options = [word for pair in files.items() for word in pair]
    live.gpuwitness(tmp_path, "run", "--user", "nobody", *options, "--", shutil.which("true"))
    assert {path.stat().st_uid for path in files.values()} == {pwd.getpwnam("nobody").pw_uid}
    assert stat.S_IMODE(files["-o"].stat().st_mode) == 0o600
