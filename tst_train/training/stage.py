"""One stage of training, from the artifacts that it reads to the one that it writes. No Ray."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from safetensors.torch import load, save_file

from cluster.artifacts import WORK
from cluster.device import find_device
from cluster.places import Place
from cluster.progress import Report
from tst_train.metrics import Scores, describe
from tst_train.model.head import Task
from tst_train.model.store import Model
from tst_train.model.windows import load_windows
from tst_train.training.checkpoints import Checkpoints
from tst_train.training.loop import Trainer
from tst_train.training.masks import importance, masks_of
from tst_train.training.settings import AnyStage, LoopSettings, Masks

IMPORTANCE = "importance.safetensors"


@dataclass(frozen=True)
class StageJob:
    """What a stage reads. Each place is an artifact."""

    stage: AnyStage
    start: Place  # holds model/; for TST, the importance too
    target: Place  # holds train.arrow and dev.arrow
    subset: Place | None  # holds train.arrow
    settings: LoopSettings
    seed: int
    alpha: float | None = None
    shared_links: bool = False
    masks: Masks = "important"

    @property
    def key(self) -> dict[str, object]:
        """What its artifact is known by."""
        return vars(self)

    @property
    def title(self) -> str:
        """The name on its progress bar."""
        return self.stage.replace("_", "-") if self.alpha is None else f"tst α={self.alpha:.2g}"

    def run(
        self,
        folder: Place,
        report: Report,
        on_scores: Callable[[Scores, int], None],
        checkpoint_seconds: float = 120,
    ) -> None:
        """Train, on each worker, from the last checkpoint. The first writes model/ and result.json.

        `on_scores` gets each evaluation and its number, those before the checkpoint too.
        """
        began = time.monotonic()
        model = Model.load(self.start / "model", find_device())
        trainer = self.trainer(model)
        checkpoints = Checkpoints(trainer, folder / WORK, checkpoint_seconds)
        checkpoints.restore()
        resumed_at, reported, told = trainer.done, 0.0, 0

        def after_step() -> None:
            nonlocal reported, told
            checkpoints.save_if_due()
            for scores in trainer.history[told:]:
                on_scores(scores, told := told + 1)
            if trainer.rank == 0 and time.monotonic() - reported > 0.5:
                reported = time.monotonic()
                note = f"dev {describe(trainer.history[-1])}" if trainer.history else ""
                report(self.title, trainer.done, len(trainer.plan), note)

        windows = None if self.stage == "adapt" else load_windows(self.target / "dev.arrow")
        dev = trainer.run(windows, after_step)
        if trainer.rank:
            return
        with (folder / "model").writing() as path:
            model.save(path)
        if self.stage == "multitask":
            found = {
                str(task): importance(
                    model.network, data, task, self.settings.batch_tokens, self.seed
                )
                for task, data in trainer.data.items()
            }
            with (folder / IMPORTANCE).writing() as path:
                save_file(found, path)
        result = {
            "dev": dev,
            "history": trainer.history,
            "steps": len(trainer.plan),
            "resumed_at": resumed_at,
            "seconds": round(time.monotonic() - began, 1),
        }
        (folder / "result.json").write_json(result)
        report(self.title, 1, 1)

    def trainer(self, model: Model) -> Trainer:
        """What trains `model` for this stage."""
        data: dict[Task, Place | None] = {"discourse": self.target, "addressee": self.subset}
        windows = {task: load_windows(path / "train.arrow") for task, path in data.items() if path}
        masks = {}
        if self.alpha is not None:
            importances = load((self.start / IMPORTANCE).read_bytes())
            own = {task: importances[task] for task in windows}
            masks = masks_of(own, self.alpha, self.masks, self.seed)
        head = model.network.head
        if self.shared_links:
            head.addressee = head.link
        elif self.stage == "multitask":  # a head that starts untrained would jolt the encoder
            head.addressee.load_state_dict(head.link.state_dict())
        prune = self.masks == "pruned"
        return Trainer(model.network, windows, self.settings, self.seed, masks, prune)
