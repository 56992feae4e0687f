"""Run a function as a Ray Train run, and several such runs as a Ray Tune search."""

import signal
import tempfile
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
import torch
from ray import train, tune
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.torch.config import _setup_torch_process_group, _TorchBackend
from ray.tune.integration.ray_train import TuneReportCallback

from cluster.errors import UserError
from cluster.resources import Workers
from cluster.storage import remove


class _OneMachineBackend(_TorchBackend):
    """Workers meet through a file: torch's TCP store would listen on every interface."""

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        if (size := len(worker_group)) > 1:
            backend, store = backend_config.backend, backend_config.init_method
            ray.get(
                [
                    worker_group.execute_single_async(
                        rank, _setup_torch_process_group, backend, rank, size, store
                    )
                    for rank in range(size)
                ]
            )


@dataclass
class _OneMachineConfig(TorchConfig):
    @property
    def backend_cls(self) -> type[_TorchBackend]:
        return _OneMachineBackend


def fit(
    work: Callable[[], None], workers: Workers, folder: Path, *, in_trial: bool = False
) -> None:
    """Run `work` on each worker of a TorchTrainer. Ray's own records go in `folder` meanwhile."""

    def on_worker() -> None:
        torch.set_num_threads(workers.threads)
        work()

    records = folder / "ray"
    remove(records)
    with tempfile.TemporaryDirectory(prefix="rltst-") as meeting:
        backend = TorchConfig("nccl" if workers.gpus else "gloo")
        if workers.count == 1 or len(ray.nodes()) == 1:
            backend = _OneMachineConfig(backend.backend, f"file://{meeting}/store")
        trainer = TorchTrainer(
            on_worker,
            torch_config=backend,
            scaling_config=train.ScalingConfig(
                num_workers=workers.count,
                use_gpu=bool(workers.gpus),
                resources_per_worker={"CPU": workers.cpus, "GPU": workers.gpus},
            ),
            run_config=train.RunConfig(
                name=folder.name,
                storage_path=str(records),
                failure_config=train.FailureConfig(controller_failure_limit=3),
                callbacks=[TuneReportCallback()] if in_trial else [],
            ),
        )
        _fit_interruptibly(trainer)
    remove(records)


def _fit_interruptibly(trainer: TorchTrainer) -> None:
    """Train takes over Ctrl-C for good, and answers it with exit status 0. Undo both."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        trainer.fit()
    except SystemExit as stop:
        if stop.code:
            raise
        raise KeyboardInterrupt from None
    except train.WorkerGroupError as error:
        for failure in error.worker_failures.values():
            if isinstance(failure, UserError):
                raise failure from None
        raise
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)


def search(
    trial: Callable[[float], None], name: str, values: Sequence[float], at_once: int, folder: Path
) -> None:
    """Call `trial` with each value as a Tune grid search, `at_once` at a time."""

    def trainable(config: dict[str, float]) -> None:
        trial(config[name])

    remove(folder)
    # A trial only waits for its Train run. Were it to reserve a CPU, the workers might get none.
    nothing = tune.PlacementGroupFactory([{"memory": 1 << 20}])
    results = tune.Tuner(
        tune.with_resources(trainable, nothing),
        param_space={name: tune.grid_search(values)},
        tune_config=tune.TuneConfig(max_concurrent_trials=at_once),
        run_config=tune.RunConfig(name=folder.name, storage_path=str(folder.parent), verbose=0),
    ).fit()
    for error in results.errors:
        raise getattr(error, "cause", error)
