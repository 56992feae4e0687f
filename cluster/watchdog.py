"""`python watchdog.py MARK`: when stdin closes, kill each process whose environment has the mark.

After a SIGKILL, Ray's agents would otherwise live on for a minute. Parentage would not find them
all: the dashboard restarts its modules as they die, and those are orphans a moment later.
"""

import sys
from contextlib import suppress

import psutil

VARIABLE = "RLTST_PRIVATE_RAY"


def _kill_marked(mark: str) -> bool:
    """Whether there were any. psutil checks that an id has not passed to another process."""
    everyone = psutil.process_iter(["environ"], ad_value=None)
    marked = [p for p in everyone if (p.info["environ"] or {}).get(VARIABLE) == mark]
    for process in marked:
        with suppress(psutil.Error):
            process.kill()
    return bool(marked)


if __name__ == "__main__":
    sys.stdin.read()
    while _kill_marked(sys.argv[1]):  # one may have forked meanwhile
        pass
