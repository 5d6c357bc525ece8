"""Nsight Systems exports, from 2020 on. Their tables and columns come and go, so all are probed by name."""

from gpuwitness.storage.nsys.convert import exported
from gpuwitness.storage.nsys.export import opened
from gpuwitness.storage.nsys.reader import read

__all__ = ["exported", "opened", "read"]
