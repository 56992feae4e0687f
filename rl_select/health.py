"""What can go wrong as a policy learns, and the curves that show it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from torch import Tensor

from cluster.errors import UserError

History = Sequence[dict[str, float]]
"""Each round's figures."""

_UNSETTLED = 0.9
_COLLAPSED = 0.05
"""Of entropy, in nats. A coin has 0.69."""


def numbers(method: str, values: Tensor) -> Tensor:
    """`values`, which came from the task's `method`, if all are finite."""
    if not values.isfinite().all():
        raise UserError(f"the task's `{method}` gave NaN or infinity, so no policy can be learnt")
    return values


def check_signal(history: History, credit: Tensor) -> None:
    """With nothing to learn from, scores would only show the policy's random start."""
    if _constant_reward(history) and not credit.any():
        raise UserError(
            "neither the reward nor the credit depends on the examples chosen; "
            "use a larger dev set, or select.method=random"
        )


def warnings(history: History) -> Iterator[str]:
    """What the user should know about a policy that is used all the same."""
    if _constant_reward(history):
        yield "no choice changed the reward, so the critic alone led; a larger dev set would help"
    if 0 < abs(stability := history[-1].get("stability", 0)) < _UNSETTLED:
        yield (
            f"the ranking was still changing (stability {stability:.2f}), so it may be little "
            "better than chance; raise select.rounds, or use a larger dev set"
        )
    if (entropy := history[-1]["entropy"]) < _COLLAPSED:
        yield (
            f"the policy collapsed (entropy {entropy:.3f}) and stopped exploring; its ranking is "
            "used, but raise select.entropy_weight or lower select.rate"
        )


def _constant_reward(history: History) -> bool:
    return all(figures["reward_spread"] == 0 for figures in history)


def write_curves(history: History, folder: Path) -> None:
    """A TensorBoard log. The writer would put this machine's name in the file's."""
    from tensorboardX import SummaryWriter

    with SummaryWriter(str(folder)) as writer:
        for step, figures in enumerate(history, 1):
            for name, value in figures.items():
                writer.add_scalar(f"select/{name}", value, step)
    (log,) = folder.iterdir()
    log.rename(folder / "events.out.tfevents.selector")
