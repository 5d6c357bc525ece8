"""JetPack 4's sudo leaves HOME as it was."""

import os
import pwd

import pytest

from gpuwitness.sources.procfs import Procfs
from gpuwitness.sources.runner import selftest_store
from gpuwitness.sources.runner.observer import describe_host


@pytest.mark.parametrize("uid", [0, 1000])
def test_roots_self_test_stays_out_of_the_callers_home(monkeypatch, tmp_path, uid):
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SUDO_UID", "1000")
    host = describe_host(Procfs())
    monkeypatch.setattr(os, "geteuid", lambda: uid)
    home = tmp_path if uid else pwd.getpwuid(0).pw_dir
    assert selftest_store.path_for(host).is_relative_to(f"{home}/.local/state")
