"""Any number of files as one stream of events, on one clock.

While a file is analysed, the `from_` modules put `raw_events` in a spool on disk. As they are read back,
`shared_engine` completes them, `lanes` names them, `align` places them on the clock, and `build` cuts them
to the period.
"""
