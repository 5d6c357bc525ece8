"""Shortened kernel names keep what differs."""

import pytest

from fakes import paths
from gpuwitness.views.kernel_names import short_names
from tests.support.reports import reported


@pytest.mark.parametrize("width", [40, 60, 100])
def test_pytorchs_kernels_stay_apart(width):
    (row,) = reported(paths.DATA / "kernels" / "training-with-stalls.gpuw")["gpus"][0]["processes"]
    short = short_names([kernel["name"] for kernel in row["activity"]["kernels"][:20]], width)
    assert len(set(short)) == 20
    assert max(map(len, short)) <= width
    assert "CUDAFunct" in short[2]


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("void ns::(anonymous namespace)::add<float>(float const*, int)", "add<float>"),
        ("spin(unsigned long long)", "spin"),
        ("graph 2", "graph 2"),
        ("my kernel (warm-up)", "my kernel (warm-up)"),
        (None, "(unnamed)"),
    ],
)
def test_one_name(name, short):
    assert short_names([name], 40) == [short]


def test_overloads_keep_their_parameters():
    assert short_names(["add(int)", "add(float)"], 40) == ["add(int)", "add(float)"]
