"""Progress on stderr: bars with time left in a terminal, an occasional line anywhere else."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Protocol

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn

_LINE_SECONDS = 30
_console = Console(stderr=True, markup=False, highlight=False, emoji=False)


class Report(Protocol):
    """Says that `done` of the `total` steps of `name` are done."""

    def __call__(self, name: str, done: float, total: float, note: str = "") -> None: ...


def say(message: str) -> None:
    """Print one line on stderr, above any bars."""
    _console.print(message, soft_wrap=True)


@contextmanager
def bars() -> Iterator[Report]:
    """Show a bar for each name that is reported."""
    display = Progress(
        TextColumn("{task.description:<12}", markup=False),
        BarColumn(bar_width=24),
        TaskProgressColumn(),
        TextColumn("{task.fields[left]}  {task.fields[note]}", markup=False),
        console=_console,
        transient=True,
        redirect_stdout=False,
        disable=not _console.is_terminal,
    )
    tasks: dict[str, TaskID] = {}
    first: dict[str, tuple[float, float]] = {}
    printed: dict[str, float] = {}

    def report(name: str, done: float, total: float, note: str = "") -> None:
        now = time.monotonic()
        if name not in tasks:
            tasks[name], printed[name] = display.add_task(name, left="", note=""), now
        # The clock starts with the first step, so start-up and resumed steps do not skew it.
        began, resumed_at = first.setdefault(name, (now, done)) if done else (now, done)
        left = ""
        if done > resumed_at:
            seconds = (now - began) / (done - resumed_at) * (total - done)
            left = f"{timedelta(seconds=round(seconds))} left"
        display.update(tasks[name], completed=done, total=total, left=left, note=note)
        if display.disable and done < total and now - printed[name] >= _LINE_SECONDS:
            printed[name] = now
            say(f"{name:<12}{done / total:4.0%}  {left}  {note}".rstrip())

    if display.disable:
        yield report
    else:
        with display:
            yield report
