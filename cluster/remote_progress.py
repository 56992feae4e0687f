"""Bars on the driver for progress that Ray workers report."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray

from cluster.progress import Report, bars
from cluster.resources import ON_HEAD


class _Board:
    """The latest report for each name."""

    def __init__(self) -> None:
        self.latest: dict[str, tuple[float, float, str]] = {}

    def post(self, name: str, done: float, total: float, note: str) -> None:
        self.latest[name] = done, total, note

    def take(self) -> dict[str, tuple[float, float, str]]:
        latest, self.latest = self.latest, {}
        return latest


@contextmanager
def remote_bars(*names: str) -> Iterator[Report]:
    """Like `bars`, but the `Report` can be sent to Ray workers. `names` show while those start."""
    board: Any = ray.remote(_Board).options(num_cpus=0, resources=ON_HEAD).remote()
    stop = threading.Event()

    def post(name: str, done: float, total: float, note: str = "") -> None:
        board.post.remote(name, done, total, note)

    def follow() -> None:
        with bars() as report:
            for name in names:
                report(name, 0, 1, "starting")
            asked = board.take.remote()
            while not stop.wait(0.3):
                if ray.wait([asked], timeout=0)[0]:
                    for name, state in ray.get(asked).items():
                        report(name, *state)
                    asked = board.take.remote()

    follower = threading.Thread(target=follow, daemon=True)
    follower.start()
    try:
        yield post
    finally:
        stop.set()
        follower.join()
        ray.kill(board)
