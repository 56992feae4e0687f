"""Replace a run's `model/` and `selection/`, at no cost to any file of the user's."""

from collections.abc import Callable
from pathlib import Path

from cluster.errors import UserError
from cluster.places import Place, place

_PUBLISHED = "stages/_published.json"


def _published(out: Place) -> dict[str, list[str]]:
    return (out / _PUBLISHED).read_json() if (out / _PUBLISHED).exists() else {}


def check_only_ours(out: Place) -> None:
    """Both folders are replaced whole, so they must hold only what was published there."""
    ours = _published(out)
    for folder in ("model", "selection"):
        for name in (out / folder).files().keys() - set(ours.get(folder, ())):
            if not name.endswith(".DS_Store"):
                raise UserError(f"rltst did not write {out / folder / name}; move it elsewhere")


def publish(out: Place, folder: str, fill: Callable[[Path], object]) -> None:
    """Replace `folder` with what `fill` makes."""
    check_only_ours(out)
    with (out / folder).writing() as scratch:
        fill(scratch)
        names = sorted({*(out / folder).files(), *place(scratch).files()})
        (out / _PUBLISHED).write_json(_published(out) | {folder: names})
