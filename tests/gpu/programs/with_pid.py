"""Runs a command under a pid that has been freed, by using pids up until it comes round: PID COMMAND..."""

import os
import sys
import threading


def next_pid():
    """Threads draw from the same numbers as processes, and are cheaper."""
    (thread := threading.Thread()).start()
    thread.join()
    return thread.native_id + 1


wanted = int(sys.argv[1])
while True:
    if not 0 <= wanted - next_pid() < 50:
        continue
    child = 0
    while wanted - 50 <= child < wanted or not child:
        if not (child := os.fork()):
            os.execvp(sys.argv[2], sys.argv[2:]) if os.getpid() == wanted else os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if child == wanted:
        sys.exit(status)
