"""The base of all settings, and the `cluster.*` keys."""

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeFloat, PositiveInt

ONE_OR_MANY = BeforeValidator(
    lambda v: v if isinstance(v, list | tuple) else [] if v is None else [v]
)
"""Lets a single value, or null, stand for a list."""


class Settings(BaseModel):
    """Settings that are checked when built and never change."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ClusterSettings(Settings):
    """Where the work runs. By default, reward workers fill the cluster."""

    address: str | None = None
    gpus: PositiveInt | None = None
    gpu_share: float = Field(default=1, ge=0.01, le=1)
    train_workers: PositiveInt = 1
    reward_workers: PositiveInt | None = None
    grow_seconds: NonNegativeFloat | None = None
    patience_seconds: float = Field(default=600, ge=10)
    checkpoint_seconds: NonNegativeFloat = 120
