"""Times calls in this process, beside one observer that serves all of its benchmarks."""
