"""Kernels, graphs, copies and memsets, laid over the trace's stays."""
