"""The policy as an RLlib RLModule, and its loss as a Learner. Neither needs an environment."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core import DEFAULT_MODULE_ID, Columns
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch
from torch import Tensor

from rl_select.policy import Policy, Rollouts, actor_critic_loss
from rl_select.settings import SelectSettings

_CREDIT = "credit"
_STEPS = 4
"""On each round's rollouts, which cost far more than a step does."""


class SelectorModule(TorchRLModule, ValueFunctionAPI):
    """One observation is one example's state."""

    def setup(self) -> None:
        """Build the actor and the critic."""
        self.policy = Policy(self.model_config["features"])

    def _forward(self, batch: dict[str, Any], **_: Any) -> dict[str, Tensor]:
        scores, values = self.policy(batch[Columns.OBS])
        return {Columns.ACTION_DIST_INPUTS: scores, Columns.VF_PREDS: values}

    def compute_values(self, batch: dict[str, Any], embeddings: Any = None) -> Tensor:
        """The critic's value of each example."""
        return self._forward(batch)[Columns.VF_PREDS]


class SelectorLearner(TorchLearner):
    """Adam on `actor_critic_loss`."""

    def __init__(self, features: int, settings: SelectSettings, seed: int) -> None:
        module = RLModuleSpec(
            SelectorModule,
            observation_space=Box(-np.inf, np.inf, (features,)),
            action_space=Discrete(2),
            model_config={"features": features},
        )
        config = AlgorithmConfig().training(lr=settings.rate).debugging(seed=seed)
        super().__init__(
            config=config,
            module_spec=MultiRLModuleSpec(rl_module_specs={DEFAULT_MODULE_ID: module}),
        )
        self.settings = settings
        self.figures: dict[str, float] = {}
        self.build()

    @property
    def policy(self) -> Policy:
        """The actor and the critic that are being trained."""
        policy: Policy = self.module[DEFAULT_MODULE_ID].policy
        return policy

    def learn(self, states: Tensor, rollouts: Rollouts) -> dict[str, float]:
        """Take a few steps, and return the figures to log."""
        columns = {
            Columns.OBS: states,
            Columns.ACTIONS: rollouts.actions,
            Columns.REWARDS: rollouts.rewards.expand(len(states), -1).contiguous(),
            _CREDIT: rollouts.credit,
        }
        batch = SampleBatch({name: column.numpy() for name, column in columns.items()})
        self.figures = {}
        for _ in range(_STEPS):
            self.update(batch=MultiAgentBatch({DEFAULT_MODULE_ID: batch.copy()}, len(states)))
        return self.figures

    def compute_loss_for_module(
        self, *, module_id: str, config: Any = None, batch: dict[str, Any], fwd_out: dict[str, Any]
    ) -> Tensor:
        """The loss of one mini-batch."""
        rollouts = Rollouts(batch[Columns.ACTIONS], batch[Columns.REWARDS][0], batch[_CREDIT])
        scores, values = fwd_out[Columns.ACTION_DIST_INPUTS], fwd_out[Columns.VF_PREDS]
        loss, figures = actor_critic_loss(scores, values, rollouts, self.settings)
        self.figures = self.figures or figures  # later steps have already seen this batch
        return loss
