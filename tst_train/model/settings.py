"""The `model.*` keys."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from cluster.settings import Settings


class ModelSettings(Settings):
    """The shape of everything above the encoder, and of the windows that it reads."""

    pretrained: bool = True
    pooling: Literal["mean", "separator"] = "mean"
    head: Literal["structure", "pointer"] = "structure"
    joint_labels: bool = True
    several_parents: bool = True
    width: PositiveInt = 256
    layers: PositiveInt = 1
    heads: PositiveInt = 4
    dropout: float = Field(default=0.1, ge=0, lt=1)
    unit_tokens: PositiveInt = 96
    window_tokens: int = Field(default=512, ge=16)
    window_units: int = Field(
        default=32, ge=2, le=63
    )  # a window's speakers are the bits of an int64

    @model_validator(mode="after")
    def _width_divides(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError("width must be a multiple of twice the number of heads")
        return self
