"""The running mean of a policy, which is what gets saved, and whether its ranking has settled."""

from collections import deque
from copy import deepcopy

import torch
from torch import Tensor

from rl_select.policy import Policy, ranks, standardise

_LOOK_BACK = 10
"""Rounds. The mean moves little from one to the next, however far it has still to go."""


class Average:
    """Rewards are noisy, so a policy's last weights rank worse than the mean of its recent ones."""

    def __init__(self, policy: Policy, states: Tensor) -> None:
        self.policy, self._states = deepcopy(policy), states
        self._rounds, self._rankings = 0, deque[Tensor](maxlen=_LOOK_BACK + 1)

    @torch.no_grad()
    def add(self, latest: Policy) -> float:
        """Take in a round. Gives the rank correlation with ten rounds ago, or 0 before that."""
        for mean, weight in zip(self.policy.parameters(), latest.parameters(), strict=True):
            mean.lerp_(weight, 3 / (self._rounds + 3))
        self._rounds += 1
        places = ranks(self.policy(self._states)[0].contiguous())
        self._rankings.append(standardise(places, places))
        if self._rounds <= _LOOK_BACK:
            return 0.0
        return min(float((self._rankings[0] * self._rankings[-1]).mean()), 1.0)
