"""The actor, the critic and their loss, in plain torch.

Shapes: m examples in a mini-batch, g rollouts of it.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.distributions import Bernoulli
from torch.nn import functional as F  # noqa: N812

from cluster.errors import UserError
from cluster.places import Place
from rl_select.settings import SelectSettings

FORMAT = "rltst-policy/1"
FILE = "policy.safetensors"
EXEMPLARS = "exemplars.json"
"""The scores of the task's exemplars, if it has any."""
TASK_FOLDER = "task"
"""Where a saved selector keeps what `Task.save` wrote."""
_HIDDEN = 32
_OUTLIER = 4.0


def standardise(values: Tensor, like: Tensor) -> Tensor:
    """Equation 7: `values` in standard deviations of `like`. A constant gives zeros."""
    spread, mean = torch.std_mean(like.double(), correction=0)  # fp32's rounding would outweigh ε
    return ((values.double() - mean) / (spread + 1e-9)).clamp(-_OUTLIER, _OUTLIER).float()


def ranks(values: Tensor) -> Tensor:
    """How many of `values` are below each; a tie counts half."""
    ordered = values.sort().values
    return (
        torch.searchsorted(ordered, values) + torch.searchsorted(ordered, values, right=True)
    ) / 2


class Policy(nn.Module):
    """The actor gives each example a score, the critic the credit that it expects for it."""

    mean: Tensor
    spread: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("spread", torch.ones(features))
        self.actor, self.critic = (
            nn.Sequential(nn.Linear(features, _HIDDEN), nn.Tanh(), nn.Linear(_HIDDEN, 1))
            for _ in range(2)
        )
        # A random first preference would take long to fade.
        nn.init.zeros_(self.actor.get_parameter("2.weight"))

    def calibrate(self, states: Tensor) -> None:
        """Fix the scale of each feature from a sample [n, features]."""
        spread = states.std(0, correction=0)
        self.mean.copy_(states.mean(0))
        self.spread.copy_(torch.where(spread > 1e-6, spread, 1.0))

    def forward(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Scores [m] and values [m]."""
        scaled = ((states - self.mean) / self.spread).clamp(-_OUTLIER, _OUTLIER)
        return self.actor(scaled)[:, 0], self.critic(scaled)[:, 0]

    def score(self, states: np.ndarray) -> np.ndarray:
        """The actor's score for each state; higher is better."""
        if states.shape[1] != len(self.mean):
            raise UserError(
                f"the selector learnt from states of {len(self.mean)} numbers, but this task's "
                f"have {states.shape[1]}; it was made for another task"
            )
        with torch.no_grad():
            return self.forward(torch.tensor(states, dtype=torch.float32))[0].numpy()

    def save(self, folder: Path) -> None:
        """Write the weights into `folder`."""
        save_file(self.state_dict(), folder / FILE, metadata={"format": FORMAT})

    @classmethod
    def load(cls, folder: Place) -> "Policy":
        """Read what `save` wrote."""
        try:
            with (folder / FILE).reading() as path, safe_open(path, "pt") as file:
                found = (file.metadata() or {}).get("format")
                weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (OSError, SafetensorError) as error:
            raise UserError(f"{folder} is not a saved selector: {error}") from error
        if found != FORMAT:
            raise UserError(f"{folder} has the format {found}, not {FORMAT}")
        policy = cls(len(weights["mean"]))
        policy.load_state_dict(weights)
        return policy


def bar_score(selector: Place | None, share: float) -> float:
    """The score that this share of the exemplars falls short of; without them, one out of reach."""
    if share == 1 or not (selector and (selector / EXEMPLARS).exists()):
        return np.inf
    return float(np.quantile((selector / EXEMPLARS).read_json(), share))


class Rollouts(NamedTuple):
    """Several choices from one mini-batch, each trained on from the same weights."""

    actions: Tensor  # [m, g] 1 where chosen
    rewards: Tensor  # [g] the dev metric
    credit: Tensor  # [m] standardised


def choices(scores: Tensor) -> Bernoulli:
    """Keep or drop, [m, 1]. Scores are centred, so the policy learns which, not how many."""
    return Bernoulli(logits=(scores - scores.mean())[:, None])


def actor_critic_loss(
    scores: Tensor, values: Tensor, rollouts: Rollouts, settings: SelectSettings
) -> tuple[Tensor, dict[str, float]]:
    """Equation 8 with an advantage for each example, and figures to log.

    Two estimates of what an action was worth are mixed: its rollout's reward against the other
    rollouts' (unbiased, noisy), and the critic's value (steady, only as good as the credit).
    """
    policy = choices(scores)
    places = ranks(rollouts.rewards)  # one ruinous rollout must not drown the others' order
    # A standardised reward sums m terms (action - p) * worth, of spread 1/2: this undoes that.
    measured = standardise(places, places) * len(scores) ** 0.5 / 2
    expected = (rollouts.actions - policy.probs) * values[:, None]
    advantage = torch.lerp(expected, measured, settings.reward_weight).detach()
    entropy = policy.entropy().mean()
    actor = -(advantage * policy.log_prob(rollouts.actions)).mean()
    critic = F.smooth_l1_loss(values, rollouts.credit)
    whole = rollouts.credit.var(correction=0) + 1e-9
    unexplained = ((rollouts.credit - values).var(correction=0) / whole).clamp(max=2)
    figures = {
        "reward": rollouts.rewards.mean(),
        "reward_spread": rollouts.rewards.double().std(),
        "entropy": entropy,
        "keep_rate": rollouts.actions.mean(),
        "explained_variance": 1 - unexplained,
    }
    loss = actor - settings.entropy_weight * entropy + critic
    return loss, {name: value.item() for name, value in figures.items()}
