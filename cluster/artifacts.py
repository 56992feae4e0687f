"""Artifacts: folders named for what made them, which count only once their manifest is there."""

import hashlib
import json
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cluster.places import Place, is_private
from cluster.progress import say

if TYPE_CHECKING:
    import pyarrow as pa

FORMAT = "rltst-run/1"
_MANIFEST = "_manifest.json"
WORK = "_work"
"""The folder in which an unfinished artifact keeps what it needs to resume."""


def digest(files: Iterable[Place]) -> str:
    """A hash of the files' content, in order."""
    total = hashlib.sha256()
    for place in files:
        with place.open() as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


def finish(artifact: Place, began: float) -> None:
    """Declare the artifact whole, by listing its files' sizes, and drop its checkpoints."""
    sizes = {name: size for name, size in artifact.files().items() if not is_private(name)}
    (artifact / _MANIFEST).write_json({"seconds": time.monotonic() - began, "files": sizes})
    (artifact / WORK).remove()


def seconds_of(artifact: Place) -> float:
    """How long it took to make, since it was last resumed."""
    return (artifact / _MANIFEST).read_json()["seconds"]


def is_done(artifact: Place) -> bool:
    """Whether it was finished. If it has been damaged since, it is removed, to be made again."""
    found = artifact.files()
    if _MANIFEST not in found:
        return False
    try:
        listed = (artifact / _MANIFEST).read_json()["files"]
        damaged = next((name for name, size in listed.items() if found.get(name) != size), None)
    except ValueError:
        damaged = _MANIFEST
    if damaged:
        say(f"{artifact / damaged} is damaged, so its stage runs again")
        artifact.remove()
    return not damaged


def parquet_files(folder: Place) -> list[Place]:
    """A folder's shards, in order."""
    return [folder / name for name in folder.files() if name.endswith(".parquet")]


def read_parquet(file: Place, columns: list[str] | None = None) -> "pa.Table":
    """One shard. A single request fetches it, however many columns it has."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    return pq.ParquetFile(pa.py_buffer(file.read_bytes())).read(columns, use_threads=False)


def read_shards(folder: Place) -> "pa.Table":
    """All of a folder's shards, as one table."""
    import pyarrow as pa

    return pa.concat_tables(map(read_parquet, parquet_files(folder)))


@dataclass(frozen=True)
class Store:
    """The artifacts of one run folder."""

    root: Place

    def artifact(self, name: str, *inputs: object) -> Place:
        """The artifact that `inputs` (settings, content hashes, other artifacts) make."""
        described = json.dumps([FORMAT, inputs], sort_keys=True, default=_describe)
        return self.root / f"{name}-{hashlib.sha256(described.encode()).hexdigest()[:16]}"

    def make(
        self,
        name: str,
        *inputs: object,
        build: Callable[[Path], object],
        where: Callable[[Callable[[], None]], None] | None = None,
    ) -> Place:
        """The artifact. If it is missing, `build` fills a local folder, here or `where` says."""
        artifact = self.artifact(name, *inputs)

        def work() -> None:
            began = time.monotonic()
            with artifact.writing() as folder:
                folder.mkdir()
                build(folder)
            finish(artifact, began)

        if not is_done(artifact):
            where(work) if where else work()
        return artifact


def _describe(value: Any) -> object:
    """An artifact is known by its name, so a run folder can move."""
    return value.name if isinstance(value, Place) else value.model_dump(mode="json")
