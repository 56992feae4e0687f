"""Take a run folder for one run at a time. A dead run's lock does not block."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from cluster.artifacts import FORMAT, Store
from cluster.errors import UserError
from cluster.places import Place, Remote

_PUBLISHED = ("config.yaml", "metrics.json", "report.html", "report.json", "model", "selection")
BEAT_SECONDS = 2.0
_MISSED_BEATS = 6


@contextmanager
def claim(out: Place) -> Iterator[Store]:
    """`out` must be a run folder not in use, or hold nothing that a run would replace."""
    if "/runtime_resources/working_dir_files/" in out.uri:
        raise UserError(
            "`out` lies in the job's copy of its working directory, which Ray deletes afterwards; "
            "set it to an s3://-style URI, or an absolute folder that every node mounts"
        )
    stages = out / "stages"
    mark = stages / "_format"
    if mark.exists():
        if (found := mark.read_bytes().decode().strip()) != FORMAT:
            raise UserError(f"{out} has the format {found}, not {FORMAT}")
    elif found := ", ".join(name for name in _PUBLISHED if (out / name).exists()):
        raise UserError(f"{out} is no run folder, yet holds {found}; choose another --out")
    else:
        mark.write_text(FORMAT + "\n")
    try:
        with _lease(stages / "_leases") if isinstance(out, Remote) else _lock(stages / "_lock"):
            yield Store(stages)
    except Timeout as error:
        if not error.lock_file.startswith(str(stages)):
            raise
        raise UserError(f"another run is using {out}") from None


def _lock(file: Place) -> FileLock:
    """The kernel releases it when its owner dies."""
    return FileLock(Path(file.uri), timeout=0)


@contextmanager
def _lease(folder: Place) -> Iterator[None]:
    """An object store has no locks, so each run keeps rewriting a file of its own.

    A run writes before it looks, so of two that start together at least one sees the other.
    """
    own, stop = folder / secrets.token_hex(8), threading.Event()

    def beat() -> None:
        for number in count(1):
            if stop.wait(BEAT_SECONDS):
                return
            with suppress(OSError):  # the next beat may get through
                own.write_text(str(number))

    def others() -> dict[str, bytes]:
        return {name: (folder / name).read_bytes() for name in folder.files() if name != own.name}

    own.write_text("0")
    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        if first := others():
            for _ in range(_MISSED_BEATS):
                time.sleep(BEAT_SECONDS)
                if not others().items() <= first.items():
                    raise Timeout(str(folder))
            for name in first:
                (folder / name).remove()
        yield
    finally:
        stop.set()
        heart.join()
        own.remove()
