"""Stages as Ray Train runs, and the α search as Ray Tune trials that each start one."""

from collections.abc import Mapping
from pathlib import Path

from ray import train

from cluster.progress import Report
from cluster.remote_progress import remote_bars
from cluster.resources import Workers, capacity, cluster_nodes, share_out
from cluster.storage import Artifact, remove
from cluster.training import fit, search
from tst_train.training.stage import StageJob


def train_stage(job: StageJob, artifact: Artifact, workers: int) -> None:
    """Make one stage's artifact."""
    share = share_out(cluster_nodes(), workers)
    with remote_bars(job.title) as report:
        _train(job, artifact, share, report, in_trial=False)


def tune_alpha(
    trials: Mapping[float, tuple[StageJob, Artifact]], workers: int, scratch: Path
) -> None:
    """Make each α's artifact, as many at once as the cluster has room for."""
    nodes = cluster_nodes()
    at_once = min(len(trials), max(capacity(nodes) // workers, 1))
    each = share_out(nodes, at_once * workers)
    share = Workers(workers, each.cpus, each.gpus)
    with remote_bars(*(job.title for job, _ in trials.values())) as report:

        def trial(alpha: float) -> None:
            _train(*trials[alpha], share, report, in_trial=True)

        search(trial, "alpha", list(trials), at_once, scratch)
    remove(scratch)


def _train(
    job: StageJob, artifact: Artifact, workers: Workers, report: Report, *, in_trial: bool
) -> None:
    with artifact.writing(resume=True) as folder:
        fit(lambda: job.run(folder, report, train.report), workers, folder, in_trial=in_trial)
