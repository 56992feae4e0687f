"""Size workers from what the cluster has: a share of a GPU where there are any, else CPUs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cluster.errors import UserError
from cluster.settings import ClusterSettings

Nodes = Sequence[Mapping[str, float]]
"""Each node's Ray resources."""

ON_HEAD = {"node:__internal_head__": 0.001}
"""For processes that only coordinate: the head outlives any worker node."""

_CPUS_FOR_A_GPU = 8
_TRAINING_MEMORY, _REWARD_MEMORY = 4e9, 1.5e9
"""About what a base-size encoder needs on a CPU."""


@dataclass(frozen=True)
class Workers:
    """How many workers to start, what each reserves, and how long to wait for that to be free."""

    count: int
    cpus: float
    gpus: float
    patience: float = 600

    @property
    def threads(self) -> int:
        """The torch threads for each."""
        return max(int(self.cpus), 1)


def gpu_count(nodes: Nodes) -> int:
    """The GPUs of all the nodes."""
    return sum(int(node.get("GPU", 0)) for node in nodes)


@dataclass(frozen=True)
class Resources:
    """A cluster's nodes, and the recipe's wishes."""

    nodes: Nodes
    settings: ClusterSettings

    def for_rewards(self) -> Workers:
        """Reward workers. On a CPU each has one thread, so their number changes no rounding."""
        share = self.settings.gpu_share
        count = self.settings.reward_workers or self._room(share, _REWARD_MEMORY)
        return self._share_out(count, count, share, "reward_workers", most_cpus=1)

    def for_training(self, runs: int = 1) -> tuple[int, Workers]:
        """How many of `runs` Train runs to have going at once, and the workers of each."""
        each = self.settings.train_workers
        share = self.settings.gpu_share if each == 1 else 1  # NCCL wants a GPU for each rank
        at_once = min(runs, max(self._room(share, _TRAINING_MEMORY) // each, 1))
        return at_once, self._share_out(each, at_once * each, share, "train_workers")

    def _room(self, share: float, memory: float) -> int:
        if gpus := gpu_count(self.nodes):
            return min(gpus, self.settings.gpus or gpus) * int(1 / share)
        cores = (min(n.get("CPU", 0), max(n.get("memory", 0) // memory, 1)) for n in self.nodes)
        return max(int(sum(cores)), 1)

    def _share_out(
        self, count: int, together: int, share: float, key: str, most_cpus: int | None = None
    ) -> Workers:
        """The largest equal shares with which `together` workers fit at once."""
        patience = self.settings.patience_seconds
        if gpu_count(self.nodes):
            if together > (room := self._room(share, 0)):
                raise UserError(
                    f"cluster.{key} is {count}, but the GPUs have room for {room}; lower it, "
                    "raise cluster.gpus, or (for single workers) lower cluster.gpu_share"
                )
            cpus = min(
                n.get("CPU", 0) // (n["GPU"] * int(1 / share)) for n in self.nodes if n.get("GPU")
            )
            return Workers(count, min(cpus, _CPUS_FOR_A_GPU), share, patience)
        cores = [int(node.get("CPU", 0)) for node in self.nodes]
        if not any(cores):
            raise UserError("the cluster has no CPU or GPU to work on; add a worker node")
        for whole in range(most_cpus or max(cores), 0, -1):
            if sum(n // whole for n in cores) >= together:
                return Workers(count, whole, 0, patience)
        sharing = -(-together // sum(cores))
        if sharing > 4:
            raise UserError(f"cluster.{key} is {count}, for only {sum(cores)} CPUs; lower it")
        return Workers(count, (100 // sharing) / 100, 0, patience)
