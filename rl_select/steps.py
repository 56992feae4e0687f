"""How far a reward's one step of training should go."""

from collections.abc import Callable

_FELT = 2.0
"""Points of the dev metric. Under a smaller change, a few near ties outweigh the choice."""
_TRIES = 9


def felt_rate(metric_after: Callable[[float], float], before: float, least: float) -> float:
    """The lowest rate, from `least` up to 16 times that, at which a step makes itself felt."""
    rates = [least * 2 ** (n / 2) for n in range(_TRIES)]
    return next(
        (rate for rate in rates[:-1] if abs(metric_after(rate) - before) > _FELT), rates[-1]
    )
