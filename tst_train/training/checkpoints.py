"""A stage's last two checkpoints: the older one serves if the newer is damaged."""

import time
from dataclasses import dataclass, field
from pickle import UnpicklingError

import torch

from cluster.places import Place
from tst_train.training.loop import Trainer


@dataclass
class Checkpoints:
    """Saves `trainer` into `folder` every so many `seconds`."""

    trainer: Trainer
    folder: Place
    seconds: float
    _saved: float = field(default_factory=time.monotonic)

    def _found(self) -> list[Place]:
        return [self.folder / name for name in self.folder.files() if name.startswith("step-")]

    def restore(self) -> None:
        """Put the trainer where the latest whole checkpoint left it, if there is one."""
        for checkpoint in reversed(self._found()):
            with checkpoint.reading() as path:
                try:
                    state = torch.load(path, "cpu", weights_only=True)
                except (RuntimeError, OSError, EOFError, UnpicklingError):
                    continue
            self.trainer.load_state_dict(state)
            return

    def save_if_due(self) -> None:
        """Only the first worker saves."""
        if self.trainer.rank or time.monotonic() - self._saved < self.seconds:
            return
        new = self.folder / f"step-{self.trainer.done:09d}.pt"
        with new.writing() as path:
            torch.save(self.trainer.state_dict(), path)
        for old in [checkpoint for checkpoint in self._found() if checkpoint < new][:-1]:
            old.remove()
        self._saved = time.monotonic()
