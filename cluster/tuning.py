"""Run a sweep on Ray Tune, so that it resumes from a plain JSON log.

Running the sweep again *is* its resumption: the search proposes the same trials, and each reports
the scores that it had, which brings the searcher and ASHA back to where they were.
"""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, TypedDict

from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import BasicVariantGenerator

from cluster.errors import UserError
from cluster.places import Place
from cluster.resources import ON_HEAD
from cluster.search import Config, SearchSettings, Space

METRIC, TIME = "dev_f1", "evaluation"
"""What every report of a trial holds: the score to maximise, and the report's number from 1."""


class Trial(TypedDict):
    """A trial's entry in the log."""

    config: Config
    scores: list[float]
    ended: bool


def as_trainable(trial: Callable[[Config], None]) -> Any:
    """A trial only waits for its Train runs. Were it to reserve a CPU, they might get none."""

    def rltst(config: Config) -> None:
        trial(config)

    return tune.with_resources(rltst, tune.PlacementGroupFactory([ON_HEAD]))


def sweep(
    trial: Callable[[Config], None],
    space: Space,
    settings: SearchSettings,
    *,
    at_once: int,
    seed: int,
    folder: Place,
) -> list[Trial]:
    """Call `trial` with each config that the search proposes. `folder` keeps the log."""
    log = _Log(folder / "trials.json")
    ended = [entry for entry in log.trials if entry["ended"]]

    def resumed(config: Config) -> None:
        if not (earlier := next((e for e in ended if e["config"] == config), None)):
            trial(config)
            return
        for number, score in enumerate(earlier["scores"], 1):
            tune.report({METRIC: score, TIME: number})

    scheduler = None
    if settings.asha:  # reaching max_t would stop a trial before it has saved its model
        rungs = {"grace_period": settings.asha_grace, "reduction_factor": settings.asha_factor}
        scheduler = ASHAScheduler(time_attr=TIME, max_t=10**6, **rungs)
    (folder / "tune").remove()
    filesystem, path = folder.filesystem()
    results = tune.Tuner(
        as_trainable(resumed),
        param_space={key: _domain(values, settings) for key, values in space.items()},
        tune_config=tune.TuneConfig(
            metric=METRIC,
            mode="max",
            search_alg=_searcher(
                settings, seed, at_once, [entry["config"] for entry in log.trials]
            ),
            scheduler=scheduler,
            num_samples=settings.rounds(space),
            max_concurrent_trials=at_once,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="tune",
            storage_path=path,
            storage_filesystem=filesystem,
            verbose=0,
            callbacks=[log],
        ),
    ).fit()
    for error in results.errors:
        raise getattr(error, "cause", None) or error
    return log.trials


def _domain(values: Any, settings: SearchSettings) -> Any:
    if isinstance(values, list):
        return tune.grid_search(values) if settings.search == "grid" else tune.choice(values)
    ((kind, bounds),) = values.items()
    return getattr(tune, kind)(*map(int if kind == "randint" else float, bounds))


def _searcher(settings: SearchSettings, seed: int, at_once: int, begun: list[Config]) -> Any:
    if settings.search != "optuna":
        return BasicVariantGenerator(max_concurrent=at_once, random_state=seed)  # it ignores Tune's
    if not find_spec("optuna"):
        raise UserError("tune.search=optuna needs the package: pip install optuna")
    from ray.tune.search.optuna import OptunaSearch

    # What it proposes depends on the order in which trials end, so those begun are asked for.
    return OptunaSearch(points_to_evaluate=begun, seed=(seed + len(begun)) % 2**32)


class _Log(tune.Callback):
    def __init__(self, file: Place) -> None:
        self.file = file
        try:
            self.trials: list[Trial] = file.read_json()
        except (FileNotFoundError, ValueError):
            self.trials = []

    def _entry(self, trial: Any) -> Trial:
        if not any(entry["config"] == trial.config for entry in self.trials):
            self.trials.append({"config": trial.config, "scores": [], "ended": False})
        return next(entry for entry in self.trials if entry["config"] == trial.config)

    def on_trial_start(self, *, trial: Any, **_: Any) -> None:
        self._entry(trial)
        self.file.write_json(self.trials)

    def on_trial_result(self, *, trial: Any, result: dict[str, Any], **_: Any) -> None:
        if METRIC in result:
            self._entry(trial)["scores"][result[TIME] - 1 : result[TIME]] = [result[METRIC]]

    def on_trial_complete(self, *, trial: Any, **_: Any) -> None:
        self._entry(trial)["ended"] = True
        self.file.write_json(self.trials)
