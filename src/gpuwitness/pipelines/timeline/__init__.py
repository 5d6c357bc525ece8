"""Any number of files as one stream of events, on one clock.

While a file is analysed, `from_steps` and `from_records` put `raw_events` in a spool on disk. As they are
read back, `lanes` names them, `align` places them on the clock, and `build` cuts them to the period.
"""
