"""Files and folders, on this machine or behind an `s3://`-style URI, through one interface."""

import errno
import glob
import io
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from cluster.errors import UserError

_URI = re.compile(r"([a-z][a-z0-9+]*)://")
_SECRET = re.compile(r"([a-z][a-z0-9+]*)://(?:[^/\s]*@|[^/\s:]*:[^\s@]*@|\S*\?\S*=)")
_NEARLY_FULL = 1 << 20
_BLOCK = 1 << 23


def refuse_secrets(text: str) -> None:
    """Settings reach logs, config.yaml and the report, so a URI in them must hold no secret."""
    if found := _SECRET.search(text):
        raise UserError(
            f"a URI ({found[1]}://...) holds credentials or options, which would reach logs and "
            "config.yaml; give them in the environment, such as AWS_ENDPOINT_URL"
        )


def in_threads[T](call: Callable[..., T], *arguments: Iterable[Any]) -> list[T]:
    """`map`, for calls that each wait on a file. An object store answers many at once."""
    with ThreadPoolExecutor(8) as threads:
        return list(threads.map(call, *arguments))


def place(where: "str | Path | Place") -> "Place":
    """The place that a path or URI names."""
    if isinstance(where, Place):
        return where
    if not _URI.match(text := str(where).removeprefix("file://")):
        return Place(os.path.expanduser(Path(text)))
    refuse_secrets(text)
    return Remote(text.rstrip("/"))


def is_private(name: str) -> bool:
    """Whether a relative name is hidden or bookkeeping: one of its parts begins with . or _."""
    return any(part[0] in "._" for part in name.split("/"))


@dataclass(frozen=True, order=True)
class Place:
    """A local file or folder, which need not exist."""

    uri: str

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, name: str) -> "Place":
        return type(self)(f"{self.uri.rstrip('/')}/{name}")

    @property
    def name(self) -> str:
        """The last part."""
        return self.uri.rpartition("/")[2]

    def beside(self, name: str) -> "Place":
        """Another place in the same folder."""
        return type(self)(self.uri.removesuffix(self.name) + name)

    def filesystem(self) -> tuple[Any, str]:
        """Its `pyarrow.fs` filesystem, and its path there."""
        from pyarrow import fs

        return fs.LocalFileSystem(), os.path.abspath(self.uri)

    def exists(self) -> bool:
        """Whether anything is there."""
        return os.path.exists(self.uri)

    def is_folder(self) -> bool:
        """Whether a folder is there."""
        return os.path.isdir(self.uri)

    def absolute(self) -> "Place":
        """The same place, whatever the working directory."""
        return Place(os.path.abspath(self.uri))

    def files(self) -> dict[str, int]:
        """The size of each file anywhere under this folder, by relative name, in order."""
        root, sizes = Path(self.uri), {}
        for path in root.rglob("*"):
            with suppress(FileNotFoundError):  # another process may be renaming it
                if path.is_file():
                    sizes[path.relative_to(root).as_posix()] = path.stat().st_size
        return dict(sorted(sizes.items()))

    def matches(self) -> list["Place"]:
        """The places that this names as a glob."""
        return [Place(path) for path in sorted(glob.glob(self.uri, recursive=True))]

    def open(self) -> io.BufferedReader:
        """Open a file to read."""
        return open(self.uri, "rb")

    @contextmanager
    def reading(self) -> Iterator[Path]:
        """Yield a local path that holds this file or folder while the block lasts."""
        yield Path(self.uri)

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a local path at which to make what replaces this, if the block succeeds."""
        path = Path(self.uri).resolve()
        scratch = Place(str(path.with_name(f".{path.name}.partial")))
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch.remove()
        try:
            with _naming_a_full_disk(path.parent):
                yield Path(scratch.uri)
            if os.path.isdir(scratch.uri):
                Place(str(path)).remove()
            os.replace(scratch.uri, path)
        finally:
            scratch.remove()

    def remove(self) -> None:
        """Delete it, if it is there."""
        path = Path(self.uri)
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)

    def read_bytes(self) -> bytes:
        """A file's content."""
        with self.open() as file:
            return file.read()

    def read_json(self) -> Any:
        """The value that `write_json` wrote."""
        return msgspec.json.decode(self.read_bytes())

    def write_text(self, text: str) -> None:
        """Replace a file, atomically."""
        with self.writing() as path:
            path.write_text(text, encoding="utf-8")

    def write_json(self, value: object) -> None:
        """Replace a file with indented JSON, atomically."""
        self.write_text(msgspec.json.format(msgspec.json.encode(value)).decode() + "\n")

    def copy_to(self, path: Path) -> None:
        """Copy a folder's files to a local one, except those of `is_private` names."""
        names = [name for name in self.files() if not is_private(name)]
        in_threads(lambda name: (self / name)._download(path / name), names)

    def _download(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with self.open() as source, path.open("wb") as copy:
            shutil.copyfileobj(source, copy, _BLOCK)


class Remote(Place):
    """The same on an object store. A file appears whole; a folder, one file at a time."""

    def filesystem(self) -> tuple[Any, str]:
        """Its `pyarrow.fs` filesystem, and its path there."""
        scheme, _, path = self.uri.partition("://")
        filesystem, root = _connect(scheme, path.partition("/")[0])
        return filesystem, "/".join(filter(None, [root, path.partition("/")[2]]))

    def _info(self) -> Any:
        filesystem, path = self.filesystem()
        return filesystem.get_file_info(path)

    def exists(self) -> bool:
        """Whether anything is there."""
        return self._info().type.name != "NotFound"

    def is_folder(self) -> bool:
        """Whether a folder is there."""
        return self._info().type.name == "Directory"

    def absolute(self) -> Place:
        """A URI is absolute already."""
        return self

    def files(self) -> dict[str, int]:
        """The size of each file anywhere under this folder, by relative name, in order."""
        from pyarrow import fs

        filesystem, path = self.filesystem()
        found = filesystem.get_file_info(
            fs.FileSelector(path, allow_not_found=True, recursive=True)
        )
        return dict(sorted((f.path[len(path) + 1 :], f.size) for f in found if f.is_file))

    def matches(self) -> list[Place]:
        """The files that this names as a glob."""
        from fsspec.utils import glob_translate

        root = Remote(re.split(r"[*?\[]", self.uri)[0].rpartition("/")[0])
        if not glob.has_magic(self.uri) or "://" not in root.uri:
            return []
        pattern = re.compile(glob_translate(self.uri))
        return [root / name for name in root.files() if pattern.match((root / name).uri)]

    def open(self) -> io.BufferedReader:
        """Open a file to read."""
        filesystem, path = self.filesystem()
        return io.BufferedReader(filesystem.open_input_file(path), _BLOCK)

    @contextmanager
    def reading(self) -> Iterator[Path]:
        """Yield a local path that holds this file or folder while the block lasts."""
        with self._scratch() as path:
            if self._info().is_file:
                self._download(path)
            else:
                self.copy_to(path)
            yield path

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a local path at which to make what replaces this, if the block succeeds."""
        with self._scratch() as path:
            yield path
            if not path.is_dir():
                self._upload(path)
                return
            self.remove()
            names = Place(str(path)).files()
            for nested in (True, False):  # summaries lie at the top, and must come last
                some = [name for name in names if ("/" in name) == nested]
                in_threads(lambda name: Remote(f"{self}/{name}")._upload(path / name), some)

    def _upload(self, path: Path) -> None:
        filesystem, destination = self.filesystem()
        with path.open("rb") as source, filesystem.open_output_stream(destination, None) as copy:
            shutil.copyfileobj(source, copy, _BLOCK)

    def remove(self) -> None:
        """Delete it, if it is there."""
        filesystem, path = self.filesystem()
        if (info := self._info()).is_file:
            filesystem.delete_file(path)
        elif info.type.name == "Directory":
            filesystem.delete_dir(path)

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        with (
            tempfile.TemporaryDirectory(prefix="rltst-") as folder,
            _naming_a_full_disk(Path(folder)),
        ):
            yield Path(folder, self.name)


@cache
def _connect(scheme: str, bucket: str) -> tuple[Any, str]:
    from pyarrow import ArrowException, fs

    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    endpoint = os.environ.get("AWS_ENDPOINT_URL")
    if scheme == "s3" and (region or endpoint):  # from a bare URI, Arrow asks AWS for the region
        return fs.S3FileSystem(region=region or "us-east-1", endpoint_override=endpoint), bucket
    try:
        return fs.FileSystem.from_uri(f"{scheme}://{bucket}")
    except ArrowException as error:
        raise UserError(f"cannot use {scheme}://{bucket}: {error}") from error


@contextmanager
def _naming_a_full_disk(folder: Path) -> Iterator[None]:
    """torch, safetensors and Arrow each report a full disk in a way of their own."""
    try:
        yield
    except Exception as error:
        full = os.strerror(errno.ENOSPC) in str(error)
        if not isinstance(error, UserError) and (
            full or shutil.disk_usage(folder).free < _NEARLY_FULL
        ):
            raise UserError(
                f"the disk that holds {folder} is full; make room and run again"
            ) from error
        raise
