"""Stages as Ray Train runs, and Ray Tune trials that start them."""

import hashlib
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from ray import train, tune

from cluster.artifacts import finish, is_done
from cluster.progress import Report
from cluster.resources import Workers
from cluster.search import Config
from cluster.training import fit
from cluster.tuning import METRIC, TIME
from tst_train.metrics import Scores, merit
from tst_train.training.ladder import Ladder, Rung
from tst_train.training.loop import DivergedError


@dataclass(frozen=True)
class Climber:
    """Makes stages' artifacts on Ray Train."""

    workers: Workers
    report: Report
    checkpoint_seconds: float

    def climb(self, rung: Rung, *, in_trial: bool = False) -> None:
        """Train one stage. `in_trial` passes its evaluations on to Tune."""

        def on_scores(scores: Scores, number: int) -> None:
            train.report(_for_tune(scores, number))

        def work() -> None:
            rung.job.run(rung.artifact, self.report, on_scores, self.checkpoint_seconds)

        began = time.monotonic()
        fit(work, self.workers, rung.artifact, in_trial=in_trial)
        finish(rung.artifact, began)

    def trial(self, ladder: Ladder, config: Config) -> None:
        """Make what `config` lacks, and report the last stage: each evaluation, then its best."""
        rungs = list(ladder.rungs(config))
        for rung in rungs:
            with _one_at_a_time(rung):
                if was_done := is_done(rung.artifact):
                    continue
                try:
                    self.climb(rung, in_trial=rung is rungs[-1])
                except DivergedError:  # a bad draw of rates must not end the sweep
                    tune.report({METRIC: 0.0, TIME: 1})
                    return
        result = (rungs[-1].artifact / "result.json").read_json()
        for number, scores in enumerate(result["history"] if was_done else (), 1):
            tune.report(_for_tune(scores, number))
        best = _for_tune(result["dev"], len(result["history"]) + 1)
        tune.report(best | {"model": str(rungs[-1].artifact / "model")})


def _for_tune(scores: Scores, number: int) -> dict[str, object]:
    return {METRIC: merit(scores), TIME: number, **scores}


def _one_at_a_time(rung: Rung) -> FileLock:
    """Trials may need the same stage. They all run on the head, so a local lock will do."""
    name = hashlib.sha256(rung.artifact.uri.encode()).hexdigest()[:16]
    return FileLock(Path(tempfile.gettempdir(), f"rltst-{name}.lock"))
