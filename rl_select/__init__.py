"""Which auxiliary examples help a target task. Knows nothing of what the examples are."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rl_select.api import score_pool

__all__ = ["score_pool"]


def __getattr__(name: str) -> object:
    """Import torch only for those who select."""
    if name == "score_pool":
        from rl_select.api import score_pool

        return score_pool
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
