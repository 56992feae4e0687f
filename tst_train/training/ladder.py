"""The stages that a trial climbs, each starting from the one before. No Ray."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from cluster.artifacts import Store
from cluster.places import Place
from cluster.search import Config
from tst_train.training.settings import STAGES, TrainSettings
from tst_train.training.stage import StageJob
from tst_train.training.sweep import apply


class Rung(NamedTuple):
    """A stage, and the artifact that it makes."""

    job: StageJob
    artifact: Place


@dataclass(frozen=True)
class Ladder:
    """All that trials share. Those that agree on a stage's settings share its artifact too."""

    store: Store
    start: Place
    target: Place
    subset: Place | None
    train: TrainSettings
    alpha: float
    seed: int

    def rungs(self, config: Config) -> Iterator[Rung]:
        """Warm-up, multitask and TST under `config`; with no subset, the warm-up alone."""
        train, alpha = apply(config, self.train, self.alpha)
        start = self.start
        for stage in STAGES if self.subset else STAGES[:1]:
            subset = None if stage == "warm_up" else self.subset
            own = train.of(stage), self.seed, alpha if stage == "tst" else None
            shared = train.shared_links and stage != "warm_up"
            masks = train.masks if stage == "tst" else "important"
            job = StageJob(stage, start, self.target, subset, *own, shared, masks)
            start = self.store.artifact(stage, job.key)
            yield Rung(job, start)
