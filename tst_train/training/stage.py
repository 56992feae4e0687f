"""One stage of training, from the artifacts that it reads to the one that it writes. No Ray."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from safetensors.torch import load_file, save_file

from cluster.progress import Report
from cluster.storage import remove, write_json
from tst_train.metrics import Scores, describe
from tst_train.model.device import find_device
from tst_train.model.head import Task
from tst_train.model.store import Model
from tst_train.model.windows import load_windows
from tst_train.training.loop import Trainer
from tst_train.training.masks import importance, top_share
from tst_train.training.settings import LoopSettings, Stage

_IMPORTANCE = "importance.safetensors"


@dataclass(frozen=True)
class StageJob:
    """What a stage reads. Each path is an artifact, or a file in one."""

    stage: Stage
    start: Path  # holds model/; for TST, the importance too
    target: Path  # holds train.arrow and dev.arrow
    subset: Path | None  # holds train.arrow
    settings: LoopSettings
    seed: int
    alpha: float | None = None

    @property
    def title(self) -> str:
        """The name on its progress bar."""
        return self.stage.replace("_", "-") if self.alpha is None else f"tst α={self.alpha:g}"

    def run(self, folder: Path, report: Report, on_scores: Callable[[Scores], None]) -> None:
        """Train, on each worker. The first writes model/ and result.json into `folder`."""
        began = time.monotonic()
        model = Model.load(self.start / "model", find_device())
        network = model.network
        data: dict[Task, Path | None] = {"discourse": self.target, "addressee": self.subset}
        windows = {task: load_windows(path / "train.arrow") for task, path in data.items() if path}
        masks = {}
        if self.alpha is not None:
            importances = load_file(self.start / _IMPORTANCE)
            masks = {task: top_share(importances[task], self.alpha) for task in windows}
        if self.stage == "multitask":  # a head that starts untrained would jolt the encoder
            network.head.addressee.load_state_dict(network.head.link.state_dict())
        trainer = Trainer(network, windows, self.settings, self.seed, masks)
        reported = 0.0

        def after_step(scores: Scores | None) -> None:
            nonlocal reported
            if scores:
                on_scores(scores)
            if trainer.rank == 0 and time.monotonic() - reported > 0.5:
                reported = time.monotonic()
                note = f"dev {describe(trainer.history[-1])}" if trainer.history else ""
                report(self.title, trainer.done, len(trainer.plan), note)

        checkpoint = folder / "checkpoint.pt"
        dev = trainer.run(load_windows(self.target / "dev.arrow"), checkpoint, after_step)
        if trainer.rank:
            return
        model.save(folder / "model")
        if self.stage == "multitask":
            budget = self.settings.batch_tokens
            found = {
                str(t): importance(network, w, t, budget, self.seed) for t, w in windows.items()
            }
            save_file(found, folder / _IMPORTANCE)
        result = {
            "dev": dev,
            "history": trainer.history,
            "steps": len(trainer.plan),
            "seconds": round(time.monotonic() - began, 1),
        }
        write_json(folder / "result.json", result)
        remove(checkpoint)
