"""From evidence to a report, in four stages: `measure`, `identity`, `verdict` and `summary`.

It is pure: it knows no platform, reads no clock and touches no file. Only the first stage runs as frames
come in. The others run when a report is wanted, so that evidence counts however late it arrived.
"""
