import json
import os
import re
import subprocess
import sys

import pytest

from fakes import bundles
from tests.support.gpu import keep

pytestmark = pytest.mark.gpu


def test_doctor_finds_a_working_gpu(tmp_path):
    command = [sys.executable, "-m", "gpuwitness", "doctor", "--json", "--bundle", tmp_path / "doctor.json"]
    environment = os.environ | {"XDG_STATE_HOME": str(tmp_path)}
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr
    diagnosis = json.loads(result.stdout)
    statuses = {each["check"]: each["status"] for each in diagnosis["findings"]}
    assert all(gpu["name"] and gpu["driver"] for gpu in diagnosis["machine"]["gpus"])
    assert statuses["trace"] == statuses["load_samples"] == statuses["cuda_library"] == "ok", result.stdout
    assert {statuses["other_users"], statuses["process_lists"], statuses["page_faults"]} <= {"ok", "limited"}
    assert statuses.get("nvidia_smi", "ok") == "ok", result.stdout
    assert statuses["selftest"] == "unknown"
    assert json.loads((tmp_path / "doctor.json").read_text())["readings"]["survey"]["coverage"]


def test_a_selftests_bundle_replays_to_the_same_outcome_and_names_nobody(tmp_path):
    command = [
        sys.executable,
        "-m",
        "gpuwitness",
        "selftest",
        "--gpu",
        "0",
        "--bundle",
        tmp_path / "bundle.zip",
    ]
    environment = os.environ | {"XDG_STATE_HOME": str(tmp_path)}
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=240)
    print(result.stdout)
    keep(tmp_path / "bundle.zip", "bundle")
    assert result.returncode == 0, result.stdout + result.stderr
    (recorded,), told = bundles.load(tmp_path / "bundle.zip"), []
    replayed = bundles.replay(recorded, lambda mark, text: told.append(f"  {mark}  {text}"))
    assert bundles.outcome(replayed) == bundles.outcome(recorded) and recorded.calibration
    assert told == result.stdout.splitlines()[1:-1]
    content = bundles.unpacked(tmp_path / "bundle.zip")
    assert [path for path in (sys.executable, str(tmp_path)) if path in content] == []
    assert not re.search(rf"\b{re.escape(os.uname().nodename)}\b", content)
