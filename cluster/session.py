"""Join a Ray cluster, or start a private Ray that stays on loopback.

Ray reads some of these settings as it is imported, so modules that import it are imported only
after `Session.start`.
"""

import logging
import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Self

import psutil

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
_DRIVER = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",  # also how soon Train sees that a worker is done
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",  # a process that reserved no GPU sees none
}
# Training runs in a thread, and glibc gives a thread's arena back to the system after each step.
_WORKERS = {"MALLOC_ARENA_MAX": "1"}


class Session:
    """A connection to Ray that is made when first needed and closed on leaving the block."""

    def __init__(self, address: str | None = None, *, verbose: bool = False) -> None:
        self.address = address or os.environ.get("RAY_ADDRESS")
        self.verbose = verbose
        self.started = False
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.started = False
        self._stack.close()

    def start(self) -> None:
        """Connect, unless this or the calling program already has."""
        if self.started or ("ray" in sys.modules and sys.modules["ray"].is_initialized()):
            self.started = True
            return
        self._stack.enter_context(_environment(_DRIVER))
        if self.address in (None, "local"):
            self._start_private()
        else:
            self._join()
        self.started = True
        if not self.verbose:
            logging.disable(logging.WARNING)  # Train and Tune set their own levels on import
            self._stack.callback(logging.disable, logging.NOTSET)
            # Tune's banner and the raylet's warnings are printed, whatever the log level.
            nowhere = self._stack.enter_context(open(os.devnull, "w"))  # noqa: SIM115
            self._stack.enter_context(redirect_stdout(nowhere))

    def _init(self, variables: dict[str, str], **options: object) -> None:
        import ray

        ray.init(
            runtime_env={"env_vars": _WORKERS | variables},
            log_to_driver=self.verbose,
            logging_level=logging.INFO if self.verbose else logging.ERROR,
            **options,
        )

    def _join(self) -> None:
        import ray

        self._stack.callback(ray.shutdown)
        try:
            self._init({}, address=self.address)
        except ConnectionError as error:
            raise UserError(f"cannot join the Ray cluster at {self.address}: {error}") from error

    def _start_private(self) -> None:
        self._stack.enter_context(_environment(_PRIVATE))
        from ray._private.ray_constants import ENABLE_RAY_CLUSTER

        if ENABLE_RAY_CLUSTER:
            raise UserError(
                "Ray was imported before rltst could confine it to loopback; call ray.init() "
                "yourself, or set RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 before importing it"
            )
        # The head asks cloud metadata addresses who it is, unless its HOME holds this file.
        home = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="rltst-"))
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        workers = {"HOME": str(Path.home())}
        self._stack.callback(_stop_private, set(psutil.Process().children()))
        with _environment({"HOME": home, "PYTHONUSERBASE": site.getuserbase()}):
            self._init(workers, address="local", _node_ip_address="127.0.0.1", resources={"TPU": 0})


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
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


def _stop_private(others: set[psutil.Process]) -> None:
    """Stop Ray and every process that it started; `ray.shutdown` leaves busy workers lingering."""
    import ray

    children = set(psutil.Process().children()) - others
    ours = set(children)
    for child in children:
        with suppress(psutil.Error):
            ours.update(child.children(recursive=True))
    try:
        ray.shutdown()
    finally:
        for process in ours:
            with suppress(psutil.Error):
                process.kill()
