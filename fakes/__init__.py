"""Stand-ins for drivers, machines and profilers, for the tests and benchmarks. All of it is synthetic."""
