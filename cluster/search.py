"""What a sweep tries and how it chooses, as settings. `tuning.py` hands them to Ray Tune."""

from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, Field, PositiveInt

from cluster.settings import Settings

Config = dict[str, Any]
"""One trial's value for each key of the space."""


def _check_range(given: dict[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
    for kind, (low, high) in given.items():
        if not low < high or (kind == "loguniform" and low <= 0):
            raise ValueError(f"{kind} needs [low, high] with low below high, and above 0 for logs")
    return given


_Kind = Literal["uniform", "loguniform", "randint"]
RANGES = get_args(_Kind)
Range = Annotated[
    dict[_Kind, tuple[float, float]],
    Field(min_length=1, max_length=1),
    AfterValidator(_check_range),
]
Choices = Annotated[list[Any], Field(min_length=1)]
Space = dict[str, Range | Choices]


class SearchSettings(Settings):
    """`grid` tries every combination of the lists, `samples` times if there are ranges to draw."""

    space: Space = {}
    search: Literal["grid", "random", "optuna"] = "grid"
    samples: PositiveInt | None = None
    asha: bool = False
    asha_grace: PositiveInt = 1
    asha_factor: float = Field(default=2, gt=1)

    def rounds(self, space: Space) -> int:
        """How often to sample `space`."""
        if self.search == "grid" and all(isinstance(v, list) for v in space.values()):
            return 1
        return self.samples or 8

    def trial_count(self, space: Space) -> int:
        """How many trials that makes."""
        count = self.rounds(space)
        for values in space.values():
            count *= len(values) if self.search == "grid" and isinstance(values, list) else 1
        return count


def extremes(values: Range | Choices) -> list[Any]:
    """Values to check: if these are valid, so is any that can be drawn."""
    if isinstance(values, list):
        return values
    ((kind, (low, high)),) = values.items()
    return [int(low), int(high) - 1] if kind == "randint" else [low, high, low + (high - low) / 3.1]
