"""Files as evidence: our own captures and histories, Nsight Systems exports and PyTorch profiler traces.

`formats.opened` tells which of them a file is, and gives its reader. Nothing here knows the analysis.
"""
