"""Artifacts: folders named for what made them, which appear whole or not at all."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cluster.errors import UserError

FORMAT = "rltst-run/1"
_MARK = "_format"


def digest(files: Iterable[Path]) -> str:
    """A hash of the files' content, in order."""
    total = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


def read_json(path: Path) -> Any:
    """The value that `write_json` wrote."""
    return json.loads(path.read_bytes())


def write_json(path: Path, value: object) -> None:
    """Write indented JSON, atomically."""
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(value, indent=2) + "\n")


def remove(path: Path) -> None:
    """Delete a file or folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a place to make a file or folder, which becomes `path` only if the block succeeds."""
    scratch = path.with_name(f".{path.name}.partial")
    remove(scratch)
    try:
        yield scratch
        if scratch.is_dir():
            remove(path)
        scratch.replace(path)
    finally:
        remove(scratch)


@dataclass(frozen=True)
class Artifact:
    """A stage's output. `path` exists only once the stage has finished."""

    path: Path

    @property
    def done(self) -> bool:
        """Whether the stage has finished."""
        return self.path.exists()

    @contextmanager
    def writing(self, *, resume: bool = False) -> Iterator[Path]:
        """Yield the folder to work in. With `resume`, it keeps what an earlier attempt left."""
        scratch = self.path.with_name(f"{self.path.name}.partial")
        if not resume:
            remove(scratch)
        scratch.mkdir(parents=True, exist_ok=True)
        yield scratch
        scratch.rename(self.path)


@dataclass(frozen=True)
class Store:
    """The artifacts of one run folder."""

    root: Path

    def artifact(self, name: str, *inputs: object) -> Artifact:
        """The artifact that `inputs` (settings, content hashes, other artifacts' paths) make."""
        described = json.dumps([FORMAT, inputs], sort_keys=True, default=_describe)
        return Artifact(self.root / f"{name}-{hashlib.sha256(described.encode()).hexdigest()[:16]}")

    def make(self, name: str, *inputs: object, build: Callable[[Path], object]) -> Path:
        """The artifact's folder, after calling `build` to fill it if it is not there yet."""
        artifact = self.artifact(name, *inputs)
        if not artifact.done:
            with artifact.writing() as folder:
                build(folder)
        return artifact.path


def _describe(value: Any) -> object:
    """An artifact is known by its name, so a run folder can move."""
    return value.name if isinstance(value, Path) else value.model_dump(mode="json")


@contextmanager
def claim(out: Path) -> Iterator[Store]:
    """Take `out` as a run folder. It must be new, empty, or a run folder that nothing is using."""
    stages = out / "stages"
    mark = stages / _MARK
    if mark.exists():
        if (found := mark.read_text().strip()) != FORMAT:
            raise UserError(f"{out} has the format {found}, not {FORMAT}")
    else:
        taken = ("config.yaml", "metrics.json", "report.html", "model", "selection")
        if found := ", ".join(name for name in taken if (out / name).exists()):
            raise UserError(f"{out} is no run folder, yet holds {found}; choose another --out")
        stages.mkdir(parents=True, exist_ok=True)
        with replacing(mark) as scratch:
            scratch.write_text(FORMAT + "\n")
    lock = FileLock(stages / ".lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise UserError(f"another run is using {out}") from None
    try:
        yield Store(stages)
    finally:
        lock.release()
