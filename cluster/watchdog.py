"""`python watchdog.py PID...`: when stdin closes, kill what our parent started, bar those PIDs.

After a SIGKILL, Ray's agents would otherwise live on for a minute.
"""

import os
import select
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress

import psutil


def descendants(parent: psutil.Process, spared: Collection[int]) -> set[psutil.Process]:
    """All but the children with the `spared` ids, and theirs."""
    with suppress(psutil.Error):
        others = (child for child in parent.children() if child.pid in spared)
        theirs = {p for other in others for p in (other, *other.children(recursive=True))}
        return set(parent.children(recursive=True)) - theirs
    return set()


def kill(processes: Iterable[psutil.Process]) -> None:
    """psutil checks that an id has not passed to another process meanwhile."""
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def _watch() -> None:
    parent, spared = psutil.Process(os.getppid()), {os.getpid(), *map(int, sys.argv[1:])}
    seen: set[psutil.Process] = set()
    while not select.select([sys.stdin], [], [], 1)[0]:
        seen = {process for process in seen if process.is_running()} | descendants(parent, spared)
    kill(seen)


if __name__ == "__main__":
    _watch()
