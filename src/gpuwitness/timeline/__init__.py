"""Files as one stream of timeline events, which `views.timeline` writes out.

A file is read once. Who a process was and what time it is are known only at its end, so a `recording` notes
`drafts` down in a spool on disk. As they are read back, `names` names them and `merged` dates them.
"""
