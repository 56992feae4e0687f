"""Interchangeable actors that share out calls, and carry on when some of them die."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray.exceptions import OutOfMemoryError, RayActorError, RayTaskError

from cluster.errors import UserError
from cluster.resources import Workers

_MOST_DEATHS = 4
_QUEUED = 2
"""Calls that each actor holds, so that none idles while its last result travels."""


@contextmanager
def plain_errors() -> Iterator[None]:
    """Raise a remote `UserError` as itself, without Ray's traceback round it."""
    try:
        yield
    except RayTaskError as error:
        if isinstance(error.cause, UserError):
            raise error.cause from None
        raise


def offload(work: Any, workers: Workers) -> None:
    """Run a function where a worker would run, and wait for it."""
    list(together([work], Workers(1, workers.cpus, workers.gpus, workers.patience)))


def together(works: Iterable[Any], workers: Workers) -> Iterator[int]:
    """Run functions on `workers`, and yield each one's number once it is done."""
    crew = Crew(_Caller, (), workers)
    try:
        for number, _ in crew.as_finished("call", ((work,) for work in works)):
            yield number
    finally:
        crew.close()


class _Caller:
    def call(self, work: Any) -> None:
        work()


class Crew:
    """Calls must be pure: one that was lost goes to another actor, and may have run already.

    A dead actor is replaced, but its replacement gets work only once it is up. Ray's own retries
    would wait for that actor, which is for ever if its node has gone.
    """

    def __init__(self, kind: type, arguments: tuple[Any, ...], workers: Workers) -> None:
        self._kind = ray.remote(kind).options(num_cpus=workers.cpus, num_gpus=workers.gpus)
        self._arguments, self._workers = arguments, workers
        self._starting: dict[Any, Any] = {}
        self._load: dict[Any, int] = {}
        self._failed_starts = 0
        for _ in range(workers.count):
            self._hire()

    def _hire(self) -> None:
        actor = self._kind.remote(*self._arguments)
        self._starting[actor.__ray_ready__.remote()] = actor

    def map(self, method: str, calls: Iterable[tuple[Any, ...]]) -> list[Any]:
        """Each call's result, in order."""
        results = dict(self.as_finished(method, calls))
        return [results[number] for number in range(len(results))]

    def as_finished(
        self, method: str, calls: Iterable[tuple[Any, ...]]
    ) -> Iterator[tuple[int, Any]]:
        """Each call's number and result, as they come."""
        waiting, deaths = deque(enumerate(calls)), Counter[int]()
        running: dict[Any, tuple[Any, tuple[int, tuple[Any, ...]]]] = {}
        while waiting or running:
            while waiting and self._load:
                actor = min(self._load, key=self._load.__getitem__)
                # The last calls are not queued: an actor that is still starting may take them.
                if self._load[actor] >= (_QUEUED if len(waiting) >= self._workers.count else 1):
                    break
                call = waiting.popleft()
                running[getattr(actor, method).remote(*call[1])] = actor, call
                self._load[actor] += 1
            ref = self._next([*running, *self._starting], bounded=not running)
            if ref in self._starting:
                self._welcome(ref)
                continue
            actor, call = running.pop(ref)
            try:
                with plain_errors():
                    result = ray.get(ref)
            except (RayActorError, OutOfMemoryError) as error:
                waiting.appendleft(call)
                if self._load.pop(actor, None) is not None:
                    ray.kill(actor)
                    self._hire()
                    deaths[call[0]] += 1
                if deaths[call[0]] == _MOST_DEATHS:
                    raise UserError(f"workers keep dying in `{method}`: {error}") from error
            else:
                if actor in self._load:
                    self._load[actor] -= 1
                yield call[0], result

    def _next(self, refs: list[Any], *, bounded: bool) -> Any:
        workers = self._workers
        ready, _ = ray.wait(refs, timeout=workers.patience if bounded else None)
        if not ready:
            raise UserError(
                f"no worker with {workers.cpus:g} CPUs and {workers.gpus:g} GPUs started within "
                f"{workers.patience:.0f} s; free some, or raise cluster.patience_seconds"
            )
        return ready[0]

    def _welcome(self, ref: Any) -> None:
        actor = self._starting.pop(ref)
        try:
            ray.get(ref)
        except RayActorError as error:
            self._failed_starts += 1
            if self._failed_starts > _MOST_DEATHS * self._workers.count:
                raise UserError(f"workers keep dying as they start: {error}") from error
            self._hire()
        else:
            self._load[actor] = 0

    def close(self) -> None:
        """Give the actors' resources back."""
        for actor in [*self._load, *self._starting.values()]:
            ray.kill(actor)
