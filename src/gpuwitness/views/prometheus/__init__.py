"""Turns the monitor's snapshots into Prometheus metrics, and serves them. See docs/serve.md."""
