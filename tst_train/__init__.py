"""A dialogue discourse parser, and the flow that trains it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tst_train.parser import Parser

__all__ = ["Parser"]


def __getattr__(name: str) -> object:
    """Import torch only for those who use the parser."""
    if name == "Parser":
        from tst_train.parser import Parser

        return Parser
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
