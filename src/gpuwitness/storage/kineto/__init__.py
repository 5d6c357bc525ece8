"""Traces of the PyTorch profiler, which its Kineto library writes as Chrome trace JSON."""

from gpuwitness.storage.kineto.reader import read

__all__ = ["read"]
