"""Look a cluster over before any work starts: is it large enough, and can it see the storage?"""

import secrets
import time
from collections.abc import Sequence

import ray
from ray._private.state import state
from ray.autoscaler.sdk import request_resources
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cluster.errors import UserError
from cluster.places import Place
from cluster.progress import say
from cluster.resources import Nodes, gpu_count
from cluster.settings import ClusterSettings

_GROW_SECONDS = 1200


def live_nodes() -> Nodes:
    """The resources of each live node."""
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def grow(settings: ClusterSettings) -> bool:
    """Wait for the GPUs that the recipe needs. True if an autoscaler was asked for them."""
    most = state.get_max_resources_from_cluster_config()  # None without an autoscaler
    most_gpus = int(most.get("GPU", 0)) if most else None
    wanted = settings.gpus or (settings.train_workers if most_gpus else 0)
    seconds = settings.grow_seconds
    if seconds is None:
        seconds = _GROW_SECONDS if most_gpus else 0
    if most_gpus is not None and wanted > max(most_gpus, gpu_count(live_nodes())):
        raise UserError(
            f"{wanted} GPUs are needed, but the cluster can grow only to {most_gpus}; "
            "lower cluster.gpus or cluster.train_workers, or raise its max_workers"
        )
    if asked := bool(wanted and seconds):
        request_resources(bundles=[{"GPU": 1}] * wanted)  # also keeps them between stages
    deadline = time.monotonic() + seconds
    if asked and gpu_count(live_nodes()) < wanted:
        say(f"{'cluster':<12}waiting up to {seconds:.0f} s for {wanted} GPUs")
    while (found := gpu_count(live_nodes())) < wanted:
        if time.monotonic() >= deadline:
            release()
            raise UserError(
                f"{wanted} GPUs are needed, but the cluster has {found}; lower cluster.gpus, "
                "or raise cluster.grow_seconds if nodes are on their way"
            )
        time.sleep(1)
    return asked


def release() -> None:
    """Let an autoscaling cluster shrink again."""
    request_resources(bundles=[])


def check_storage(folder: Place, patience: float) -> None:
    """Every node must see a file that was just written into `folder`."""
    probe = folder / f"_probe-{secrets.token_hex(4)}"
    probe.write_text("")
    try:
        fault = unseen([probe], patience)
    finally:
        probe.remove()
    if fault:
        raise UserError(
            f"{folder} cannot be seen from {fault}; "
            "set `out` to an s3://-style URI, or a folder that every node mounts"
        )


def unseen(files: Sequence[Place], patience: float) -> str | None:
    """A node that cannot see one of `files`, and why; None if all can."""

    def look() -> str | None:
        try:
            return None if all(file.exists() for file in files) else "it finds no such file"
        except (OSError, UserError) as error:
            return str(error)

    nodes = [node for node in ray.nodes() if node["Alive"]]
    pins = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in nodes)
    try:
        faults = ray.get(
            [ray.remote(look).options(num_cpus=0, scheduling_strategy=p).remote() for p in pins],
            timeout=patience,
        )
    except ray.exceptions.GetTimeoutError:
        raise UserError(
            f"a node did not start a task within {patience:.0f} s; if it is still installing "
            "packages, raise cluster.patience_seconds"
        ) from None
    found = (
        f"the node {n['NodeManagerAddress']} ({f})" for n, f in zip(nodes, faults, strict=True) if f
    )
    return next(found, None)
