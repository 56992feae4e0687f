"""How well each method tells clean dialogues from damaged ones."""

from collections.abc import Callable, Mapping
from itertools import cycle

import numpy as np
from msgspec.structs import replace

from benchmarks.selector.shared import Setup, auc, scores_of, selected, table
from tst_train.corpora.dialogue import Dialogue

_POOL = slice(2900, 5300)
_METHODS = ("actor-critic", "paper", "low-loss", "similarity")
Damage = Callable[[Dialogue, np.random.Generator], Dialogue]


def _relinked(parent: Callable[[int, int, np.random.Generator], int]) -> Damage:
    return lambda d, rng: replace(d, links=[(parent(p, c, rng), c, n) for p, c, n in d.links if c])


_KINDS: dict[str, Damage] = {
    "clean": lambda d, rng: d,
    "random links": _relinked(lambda p, c, rng: int(rng.integers(c))),
    "one too early": _relinked(lambda p, c, rng: max(p - 1, 0)),
    "always the last": _relinked(lambda p, c, rng: c - 1),
    "shuffled text": lambda d, rng: replace(d, texts=rng.permutation(d.texts).tolist()),
}


def damaged(dialogues: list[Dialogue], shares: Mapping[str, int]) -> list[Dialogue]:
    """Each kind in its share. A dialogue's id becomes the name of its kind."""
    rng = np.random.default_rng(0)
    kinds = cycle([name for name, share in shares.items() for _ in range(share)])
    return [replace(_KINDS[k](d, rng), id=k) for d, k in zip(dialogues, kinds, strict=False)]


def damage(setup: Setup) -> None:
    """Print each method's AUC for each kind of damage and each seed."""
    pool = damaged(setup.molweni[_POOL], dict(zip(_KINDS, (6, 3, 1, 1, 1), strict=True)))
    found: dict[str, dict[str, list[str]]] = {kind: {} for kind in [*list(_KINDS)[1:], "rewards"]}
    with setup.run("molweni-500", "four-kinds", pool) as run:
        for method in _METHODS:
            for seed in setup.seeds if method in _METHODS[:2] else [0]:
                selection = selected(run, seed, method=method)
                rows = scores_of(selection).drop_null()
                ids, scores = rows["id"].to_numpy(), rows["score"].to_numpy()
                for kind in list(_KINDS)[1:]:
                    figure = auc(scores[ids == "clean"], scores[ids == kind])
                    found[kind].setdefault(method, []).append(f"{figure:.3f}")
                if selection.selector:
                    rounds = len((selection.selector / "history.json").read_json())
                    rewards = rounds * run.recipe.select.rollouts
                    found["rewards"].setdefault(method, []).append(str(rewards))
    lines = ([kind, *(", ".join(by.get(m, ())) for m in _METHODS)] for kind, by in found.items())
    table("AUC of clean against damaged, by seed", ["Damage", *_METHODS], *lines)
