"""The `train.*` keys."""

from collections.abc import Mapping
from typing import Annotated, Literal, get_args

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from cluster.settings import Settings

Stage = Literal["warm_up", "multitask", "tst"]
STAGES: tuple[Stage, ...] = get_args(Stage)
AnyStage = Literal["adapt", Stage]
Masks = Literal["important", "random", "reversed", "pruned"]
Share = Annotated[float, Field(gt=0, le=1)]


class LoopSettings(Settings):
    """What one stage of training needs to know."""

    epochs: PositiveFloat = 3
    batch_tokens: PositiveInt = 2048
    encoder_rate: NonNegativeFloat | None = None
    head_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.01
    word_embeddings: bool = False
    target_share: Share = 0.5
    target_finish: float = Field(default=0.25, ge=0, lt=1)
    evaluations: PositiveInt = 4


class StageSettings(Settings):
    """One stage's own epochs, and its share of both learning rates."""

    epochs: PositiveFloat | None = None
    rate_scale: PositiveFloat | None = None


_RATE_SCALES: dict[Stage, float] = {"warm_up": 1.0, "multitask": 0.5, "tst": 0.2}


class TrainSettings(LoopSettings):
    """The settings that the stages share, and each one's departures from them."""

    shared_links: bool = False
    masks: Masks = "important"
    warm_up: StageSettings = StageSettings()
    multitask: StageSettings = StageSettings()
    tst: StageSettings = StageSettings()

    def resolved(self, hidden_size: int, layers: int) -> "TrainSettings":
        """With nothing left open. The encoder's rate falls with its size: MiniLM-L6 gets 1.5e-4."""
        rate = self.encoder_rate
        if rate is None:
            rate = float(f"{min(1.5e-4 * (384 * 6) / (hidden_size * layers), 1e-3):.2g}")
        update: dict[str, object] = {"encoder_rate": rate}
        for stage in STAGES:
            own: StageSettings = getattr(self, stage)
            update[stage] = StageSettings(
                epochs=own.epochs or self.epochs, rate_scale=own.rate_scale or _RATE_SCALES[stage]
            )
        return self.model_copy(update=update)

    def changed(self, values: Mapping[str, object]) -> "TrainSettings":
        """With these dotted `train.*` keys set. `train.epochs` speaks for every stage."""
        settings = self.model_dump()
        if "train.epochs" in values:
            for stage in STAGES:
                settings[stage]["epochs"] = values["train.epochs"]
        for key, value in values.items():
            _, *stages, name = key.split(".")
            (settings[stages[0]] if stages else settings)[name] = value
        return TrainSettings(**settings)

    def of(self, stage: Stage) -> LoopSettings:
        """One stage's settings, once these are `resolved`."""
        own = getattr(self, stage)
        values = self.model_dump(include=set(LoopSettings.model_fields)) | {"epochs": own.epochs}
        for rate in ("encoder_rate", "head_rate"):
            values[rate] *= own.rate_scale
        if stage == "warm_up":  # it has no mix, so changing the mix does not redo it
            del values["target_share"], values["target_finish"]
        return LoopSettings(**values)
