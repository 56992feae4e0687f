"""Run a function as a Ray Train run."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray
import torch
from ray import train
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.torch.config import _setup_torch_process_group, _TorchBackend
from ray.tune.integration.ray_train import TuneReportCallback

from cluster.artifacts import WORK
from cluster.errors import UserError
from cluster.places import Place
from cluster.resources import Workers
from cluster.survey import live_nodes

_START_SECONDS = 60
"""How long Train waits for workers before it counts a failure."""


class _OneMachineBackend(_TorchBackend):
    """Workers meet through a file: torch's TCP store would listen on every interface."""

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        if (size := len(worker_group)) > 1:
            # A restarted group must not find the last one's file.
            store = f"file://{tempfile.mkdtemp(dir=backend_config.init_method)}/store"
            setup = _setup_torch_process_group, backend_config.backend
            ray.get(
                [worker_group.execute_single_async(r, *setup, r, size, store) for r in range(size)]
            )


@dataclass
class _OneMachineConfig(TorchConfig):
    @property
    def backend_cls(self) -> type[_TorchBackend]:
        return _OneMachineBackend


class _Trainer(TorchTrainer):
    """Train would take over Ctrl-C for good, and end the process without any of our clean-up."""

    controller: Any = None

    def _register_sigint_handler(self, controller: Any) -> None:
        self.controller = controller


def fit(
    work: Callable[[], None], workers: Workers, folder: Place, *, in_trial: bool = False
) -> None:
    """Run `work` on each worker of a TorchTrainer, again if one dies; it must resume by itself.

    Ray's own records go in the unfinished artifact `folder` meanwhile.
    """

    def on_worker() -> UserError | None:
        torch.set_num_threads(workers.threads)
        try:
            work()
        except UserError as error:
            if train.get_context().get_world_size() > 1:
                raise  # the others may be waiting for this one
            return error  # no use trying again
        return None

    records = folder / WORK / "ray"
    records.remove()
    filesystem, path = records.filesystem()
    with tempfile.TemporaryDirectory(prefix="rltst-") as meeting:
        backend = TorchConfig("nccl" if workers.gpus else "gloo")
        if workers.count == 1 or len(live_nodes()) == 1:
            backend = _OneMachineConfig(backend.backend, meeting)
        trainer = _Trainer(
            on_worker,
            torch_config=backend,
            scaling_config=train.ScalingConfig(
                num_workers=workers.count,
                use_gpu=bool(workers.gpus),
                resources_per_worker={"CPU": workers.cpus, "GPU": workers.gpus},
            ),
            run_config=train.RunConfig(
                name="train",
                storage_path=path,
                storage_filesystem=filesystem,
                failure_config=train.FailureConfig(
                    max_failures=3,
                    controller_failure_limit=max(round(workers.patience / _START_SECONDS) - 1, 0),
                ),
                callbacks=[TuneReportCallback()] if in_trial else [],
            ),
        )
        if error := _fit_plainly(trainer).return_value:
            raise error
    records.remove()


def _fit_plainly(trainer: _Trainer) -> Any:
    """Raise what the user can put right as a `UserError`."""
    try:
        return trainer.fit()
    except KeyboardInterrupt:
        if trainer.controller:
            trainer.controller.abort.remote()
        raise
    except train.WorkerGroupError as error:
        for failure in error.worker_failures.values():
            if isinstance(failure, UserError):
                raise failure from None
        raise
    except train.ControllerError as error:
        raise UserError(
            f"Ray Train could not start its workers ({error.controller_failure}); "
            "free some resources, or raise cluster.patience_seconds"
        ) from error
