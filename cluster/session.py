"""Join a Ray cluster, or start a private Ray. Modules that import Ray are imported after that."""

import json
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from cluster.errors import UserError
from cluster.places import Place
from cluster.private import confined, environment
from cluster.resources import Resources
from cluster.settings import ClusterSettings
from cluster.threads import brief_spinning

_EVERYWHERE = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",  # also how soon Train sees that a worker is done
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",  # a process that reserved no GPU sees none
    # Training runs in a thread, and glibc gives a thread's arena back to the system each step.
    "MALLOC_ARENA_MAX": "1",
}


def name_own_ray() -> None:
    """Runs in each private worker, so that Train finds this Ray even if the machine has two.

    It looks its Ray up to free a stopped trial's resources, and would otherwise give up.
    """
    import ray

    os.environ["RAY_ADDRESS"] = ray.get_runtime_context().gcs_address


class Session:
    """A connection to Ray that is made when first needed and closed on leaving the block."""

    def __init__(self, settings: ClusterSettings | None = None, *, verbose: bool = False) -> None:
        self.settings = settings or ClusterSettings()
        self.address = self.settings.address or os.environ.get("RAY_ADDRESS") or "local"
        self.verbose = verbose
        self.started = False
        self._connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        self.joins = self._connected or self.address != "local"
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.started = False
        self._stack.close()

    def start(self) -> None:
        """Connect, unless the calling program has, and wait for the GPUs that were asked for."""
        if self.started:
            return
        if not self._connected:
            self._connect()
        from cluster import survey

        if survey.grow(self.settings):
            self._stack.callback(survey.release)
        self.started = True

    @property
    def resources(self) -> Resources:
        """What the cluster has now."""
        self.start()
        from cluster.survey import live_nodes

        return Resources(live_nodes(), self.settings)

    def check(self, storage: Place) -> None:
        """Fail now, not hours in, if the settings cannot be met or a node cannot see `storage`."""
        if not self.joins and self.settings == ClusterSettings():
            return  # the defaults fit any one machine, and a finished run needs no Ray
        self.resources.for_rewards()
        self.resources.for_training()
        if self.joins:
            from cluster.survey import check_storage

            check_storage(storage, self.settings.patience_seconds)

    def offload(self, work: Callable[[], None], *, reads: Sequence[Place] = ()) -> None:
        """Run `work` on a joined cluster's worker; here, if a node cannot see what it `reads`."""
        if self.joins:
            workers = self.resources.for_training()[1]
            from cluster.crew import offload
            from cluster.survey import unseen

            if not (reads and unseen(reads, workers.patience)):
                offload(work, workers)
                return
        work()

    def _connect(self) -> None:
        self._stack.enter_context(environment(_EVERYWHERE))
        if self.joins:
            self._join()
        else:
            workers = {"HOME": str(Path.home())}
            with environment(self._stack.enter_context(confined())):
                self._init(workers, _node_ip_address="127.0.0.1", resources={"TPU": 0})
        if not self.verbose:
            logging.disable(logging.WARNING)  # Train and Tune set their own levels on import
            self._stack.callback(logging.disable, logging.NOTSET)
            # Tune's banner and the raylet's warnings are printed, whatever the log level.
            nowhere = self._stack.enter_context(open(os.devnull, "w"))  # noqa: SIM115
            self._stack.enter_context(redirect_stdout(nowhere))

    def _join(self) -> None:
        import ray

        if "://" in self.address:
            raise UserError(f"{self.address} is for `rltst submit`; other commands need HOST:PORT")
        self._stack.callback(ray.shutdown)
        try:
            if self.address != "auto":  # Ray would go on trying a wrong address for minutes
                head = urlsplit(f"//{self.address}")
                socket.create_connection((head.hostname, head.port or 6379), 10).close()
            self._init({})
        except (OSError, ValueError, ray.exceptions.AuthenticationError) as error:
            raise UserError(f"cannot join the Ray cluster at {self.address}: {error}") from error

    def _init(self, variables: dict[str, str], **options: object) -> None:
        import ray

        hook = {} if self.joins else {"worker_process_setup_hook": f"{__name__}.name_own_ray"}
        # Ray refuses a variable that the submitted job sets too, so the job's own stands.
        job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}"))
        taken = (job.get("runtime_env") or {}).get("env_vars") or {}
        ours = _EVERYWHERE | brief_spinning() | variables
        ray.init(
            self.address,
            runtime_env={"env_vars": {k: v for k, v in ours.items() if k not in taken}, **hook},
            log_to_driver=self.verbose,
            logging_level=logging.INFO if self.verbose else logging.ERROR,
            **options,
        )
        if threading.current_thread() is threading.main_thread():
            # Ray's C++ puts a stack trace before its Python handler, which exits cleanly.
            signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))
