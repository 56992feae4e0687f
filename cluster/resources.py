"""Size workers from what the cluster has: a GPU each where there are any, else CPUs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cluster.errors import UserError

Nodes = Sequence[Mapping[str, float]]
"""Each node's Ray resources."""

_CPUS_FOR_A_GPU = 8
_WORKER_MEMORY = 4e9
"""About what a base-size encoder needs to train on a CPU."""


@dataclass(frozen=True)
class Workers:
    """How many workers to start, and what each reserves."""

    count: int
    cpus: float
    gpus: int

    @property
    def threads(self) -> int:
        """The torch threads for each."""
        return max(int(self.cpus), 1)


def cluster_nodes() -> Nodes:
    """The live nodes of the Ray that this process is connected to."""
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def capacity(nodes: Nodes) -> int:
    """How many workers can usefully run at once."""
    if gpus := sum(int(node.get("GPU", 0)) for node in nodes):
        return gpus
    return sum(
        min(int(node.get("CPU", 0)), max(int(node.get("memory", 0) / _WORKER_MEMORY), 1))
        for node in nodes
    )


def share_out(nodes: Nodes, count: int) -> Workers:
    """The largest equal shares with which `count` workers fit on `nodes` at once."""
    gpu_nodes = [node for node in nodes if node.get("GPU")]
    if gpu_nodes:
        if count > (gpus := capacity(nodes)):
            raise UserError(
                f"{count} workers need a GPU each, but the cluster has {gpus}; "
                "lower cluster.train_workers or cluster.reward_workers"
            )
        cpus = min(node.get("CPU", 0) // node["GPU"] for node in gpu_nodes)
        return Workers(count, min(cpus, _CPUS_FOR_A_GPU), 1)
    cores = [int(node.get("CPU", 0)) for node in nodes]
    if not any(cores):
        raise UserError("the cluster has no node with a CPU or GPU to work on")
    for whole in range(max(cores), 0, -1):
        if sum(n // whole for n in cores) >= count:
            return Workers(count, whole, 0)
    sharing = -(-count // sum(cores))
    return Workers(count, (1000 // sharing) / 1000, 0)
