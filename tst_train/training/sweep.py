"""The `tune.*` keys, and what one trial's config means."""

from typing import Annotated

from pydantic import Field, TypeAdapter

from cluster.search import Config, SearchSettings, Space
from cluster.settings import ONE_OR_MANY
from tst_train.training.settings import Share, TrainSettings

ALPHA = "alpha"


class TuneSettings(SearchSettings):
    """The values of α to try, unless `space` has its own, and any `train.*` keys beside it."""

    alphas: Annotated[list[Share], ONE_OR_MANY, Field(min_length=1)] = [0.7, 0.3]

    def whole_space(self, *, auxiliary: bool) -> Space:
        """Without auxiliary data there is no TST, and so no α."""
        space: Space = {ALPHA: list(dict.fromkeys(self.alphas))}
        space |= self.space
        return space if auxiliary else {k: v for k, v in space.items() if k != ALPHA}


def apply(config: Config, train: TrainSettings, alpha: float) -> tuple[TrainSettings, float]:
    """The training settings and the α of a trial, both checked."""
    changes = {key: value for key, value in config.items() if key != ALPHA}
    return train.changed(changes), TypeAdapter(Share).validate_python(config.get(ALPHA, alpha))
