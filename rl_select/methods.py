"""How each method that looks at the examples scores them. Higher is better."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cluster.errors import UserError
from cluster.places import Place
from rl_select import paper
from rl_select.policy import Policy
from rl_select.task import Baselines, Task

Scorer = Callable[[Any, Any], np.ndarray]
"""From the task and encoded examples to [n] scores. It is pickled to the workers."""

_NEEDS = {
    "low-loss": ["losses"],
    "similarity": ["similarities"],
    "paper": ["summaries", "train_on"],
}


def check_supports(task: object, method: str) -> None:
    """Fail before any work if `task` lacks what `method` calls."""
    for name in _NEEDS.get(method, ()):
        if not hasattr(task, name):
            raise UserError(f"select.method={method} needs a task that has the method `{name}`")


def scorer(method: str, learnt: Place | None) -> Scorer:
    """`learnt` is the artifact of a method that learns."""
    if learnt:
        return partial(paper.scores if method == "paper" else _by_policy, learnt)
    return _by_loss if method == "low-loss" else _by_similarity


def _by_policy(selector: Place, task: Task[Any], examples: Any) -> np.ndarray:
    return Policy.load(selector).score(task.states(examples))


def _by_loss(task: Baselines[Any], examples: Any) -> np.ndarray:
    return -task.losses(examples)


def _by_similarity(task: Baselines[Any], examples: Any) -> np.ndarray:
    return task.similarities(examples)
