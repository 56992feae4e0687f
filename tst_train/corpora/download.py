"""Fetch the published corpora that a recipe names and the data folder lacks."""

import hashlib
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from cluster.errors import UserError
from cluster.places import Place
from cluster.progress import bars

HOST = "https://raw.githubusercontent.com"
_ORIGINS = {
    "molweni": "HIT-SCIR/Molweni/2eb681d7e610ee3fda4ab3b4cc364554bd17ee67/DP",
    "stac": "chuyuanli/Seq2Seq-DDP/92785a95d3b2b42575cd097c55527329bee920ab/data/stac",
    "ubuntu-irc": "jkkummerfeld/irc-disentanglement/82ed04f9627a45d0d6f2ec3c8683c88eb408a0d5/data",
}


def published() -> dict[str, str]:
    """The Git blob id of each file, by its path under the data folder."""
    lines = Path(__file__).with_name("published.txt").read_text().splitlines()
    return {name: blob for blob, name in map(str.split, lines)}


def blob_id(content: bytes) -> str:
    """The id that Git gives a file."""
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def fetch_missing(
    paths: Iterable[str], data: Place, host: str = HOST, blobs: Mapping[str, str] | None = None
) -> None:
    """Download each published file that one of `paths` names, matches or holds, if missing."""
    blobs = blobs or published()
    wanted = [path.removeprefix(f"{data}/") for path in paths if path.startswith(f"{data}/")]
    named = [name for name in blobs if any(fnmatchcase(f"{name}/", f"{w}/*") for w in wanted)]
    missing = [name for name in named if not (data / name).exists()]

    def fetch(name: str) -> None:
        corpus, _, rest = name.partition("/")
        url = f"{host}/{_ORIGINS[corpus]}/{rest}"
        try:
            with urlopen(url, timeout=30) as response:
                content = response.read()
        except (OSError, HTTPException) as error:
            left = sum(not (data / other).exists() for other in missing) - 1
            raise UserError(
                f"cannot download {url} ({error}); put that file at {data / name}, or set data= to "
                "a folder that has it" + (f" ({left} more files are missing too)" if left else "")
            ) from error
        if (found := blob_id(content)) != blobs[name]:
            raise UserError(f"{url} is not the pinned file: its id is {found}, not {blobs[name]}")
        with (data / name).writing() as scratch:
            scratch.write_bytes(content)

    with bars() as report, ThreadPoolExecutor(4) as pool:
        if missing:
            report("download", 0, len(missing))
        for done, _ in enumerate(pool.map(fetch, missing), 1):
            report("download", done, len(missing), missing[done - 1])
