"""Equations 5 to 8 and Algorithm 2 of Fan et al., to compare with. Plain torch.

Shapes: m examples in a mini-batch, g mini-batches in an update, d the model's width.
"""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load, save_file
from torch import Tensor, nn
from torch.distributions import Categorical
from torch.nn import functional as F  # noqa: N812

from cluster.places import Place
from cluster.progress import Report
from rl_select.health import numbers
from rl_select.policy import standardise
from rl_select.settings import SelectSettings
from rl_select.task import Baselines, Weights

_RATE = 3e-5
_ACTOR, _MODEL = "actor.safetensors", "model.safetensors"


def paper_loss(log_probabilities: Tensor, expected: Tensor, rewards: Tensor) -> Tensor:
    """Equations 7 and 8, from [g] each of the actions' mean log-probability, R and dev F1."""
    measured = standardise(rewards, rewards)
    actor = -((measured - expected.detach()) * log_probabilities).mean()
    return actor + F.smooth_l1_loss(expected, measured)


def learn(
    task: Baselines[Any],
    batches: Sequence[Any],
    settings: SelectSettings,
    seed: int,
    folder: Path,
    report: Report,
) -> None:
    """Go round the encoded `batches`, the model training on from one to the next; then save."""
    weights: Weights = {}
    width = task.summaries(batches[0], weights).shape[1]
    torch.manual_seed(seed)
    actor = nn.Linear(width, 2)
    critic = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1), nn.Sigmoid())
    optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], _RATE)
    stream = cycle(batches)
    for number in range(settings.rounds):
        log_probabilities, expected, rewards = [], [], []
        for _ in range(settings.rollouts):
            states = torch.tensor(task.summaries(batch := next(stream), weights)).float()
            policy = Categorical(logits=actor(numbers("summaries", states)))
            chosen = policy.sample().bool()
            reward, weights = task.train_on(batch, chosen.numpy(), weights)
            log_probabilities.append(policy.log_prob(chosen.long()).mean())
            expected.append(critic(states[chosen]).sum() / chosen.sum().clamp(min=1))
            rewards.append(reward)
        measured = numbers("train_on", torch.tensor(rewards))
        optimizer.zero_grad()
        paper_loss(torch.stack(log_probabilities), torch.stack(expected), measured).backward()
        optimizer.step()
        report("select", number + 1, settings.rounds, f"reward {measured.mean():.2f}")
    save_file(actor.state_dict(), folder / _ACTOR)
    save_file(weights, folder / _MODEL)


def scores(learnt: Place, task: Baselines[Any], examples: Any) -> np.ndarray:
    """The log-odds that the actor which `learn` saved would select each."""
    actor, weights = (load((learnt / name).read_bytes()) for name in (_ACTOR, _MODEL))
    logits = task.summaries(examples, weights) @ actor["weight"].numpy().T + actor["bias"].numpy()
    return logits[:, 1] - logits[:, 0]
