"""The `select.*` keys."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from cluster.settings import Settings

Method = Literal["actor-critic", "paper", "low-loss", "similarity", "random", "all"]
BLIND = ("random", "all")
"""The methods that need no model."""


class SelectSettings(Settings):
    """How the pool is scored, and how much of it is kept."""

    method: Method = "actor-critic"
    keep: float = Field(default=0.2, gt=0, le=1)
    bar: float = Field(default=0.1, ge=0, le=1)
    selector: str | None = None
    rounds: PositiveInt = 50
    stable: float = Field(default=0.99, gt=0, le=1)
    rollouts: int = Field(default=8, ge=2)
    batch: int = Field(default=100, ge=2)
    batches: PositiveInt = 16
    rate: PositiveFloat = 0.01
    reward_weight: float = Field(default=0.25, ge=0, le=1)
    entropy_weight: PositiveFloat = 0.5
