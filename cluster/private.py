"""Keep a Ray that we start on loopback, and leave none of its processes behind.

Ray reads some of these settings as it is imported, so it must be imported after `confined`.
"""

import os
import secrets
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cluster import watchdog
from cluster.errors import UserError

_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps the node on loopback, on Linux too
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # one a process: Ray never reads it again
    "RAY_ENABLE_AUTO_CONNECT": "0",
    "GLOO_SOCKET_IFNAME": _INTERFACE,
    "NCCL_SOCKET_IFNAME": _INTERFACE,
    "RAY_worker_niceness": "0",  # niced workers take minutes to start on a busy machine
    "RAY_enable_worker_prestart": "0",  # those workers would lack our environment
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
}


@contextmanager
def confined() -> Iterator[dict[str, str]]:
    """Set the environment for a private Ray. Yields more, to be set only while its head starts."""
    with environment(_PRIVATE), tempfile.TemporaryDirectory(prefix="rltst-") as home:
        from ray._private.ray_constants import ENABLE_RAY_CLUSTER

        if ENABLE_RAY_CLUSTER:
            raise UserError(
                "Ray was imported before rltst could confine it to loopback; call ray.init() "
                "yourself, or set RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 before importing it"
            )
        # The head asks cloud metadata addresses who it is, unless its HOME holds this file.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        with _leaving_nothing() as mark:
            yield {"HOME": home, "PYTHONUSERBASE": site.getuserbase(), **mark}


@contextmanager
def environment(variables: dict[str, str]) -> Iterator[None]:
    """Set environment variables while the block lasts."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def _leaving_nothing() -> Iterator[dict[str, str]]:
    """Stop Ray and every process that it started; `ray.shutdown` leaves busy workers lingering.

    Yields the variables that mark a process, and all that it starts, as one of those.
    """
    import ray

    command = [sys.executable, "-P", watchdog.__file__, mark := secrets.token_hex(8)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        try:
            yield {watchdog.VARIABLE: mark, "SPT_NOENV": "1"}  # or a process title overwrites it
        finally:
            ray.shutdown()
