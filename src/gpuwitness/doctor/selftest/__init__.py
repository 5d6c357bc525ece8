"""Loads of known size, and the checks that gpuwitness sees them on this machine."""
