"""Whether one run's kernels or timings are slower than another's."""
