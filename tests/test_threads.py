"""The limit on spinning reaches OpenMP, which reads it only as torch is imported."""

import json
import os

import pytest

from cluster.session import Session
from cluster.settings import ClusterSettings
from tests.helpers import rltst


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    monkeypatch.delenv("GOMP_SPINCOUNT")


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="torch has another OpenMP here")
@pytest.mark.parametrize(("own", "used"), [({}, 1000), ({"GOMP_SPINCOUNT": "7"}, 7)])
def test_a_command_spins_briefly(trained, own, used):
    variables = os.environ | own | {"OMP_DISPLAY_ENV": "verbose"}
    done = rltst("parse", trained, "-", input="ann: hi\nbo: hello\n", env=variables)
    assert f"GOMP_SPINCOUNT = '{used}'" in done.stderr


@pytest.mark.slow
def test_a_worker_starts_with_the_limit():
    with Session(ClusterSettings(address="local"), verbose=True) as session:
        session.start()
        import ray

        @ray.remote
        def seen():
            import sys

            return os.environ.get("GOMP_SPINCOUNT"), "torch" in sys.modules

        assert ray.get(seen.remote()) == ("1000", False)


@pytest.mark.slow
def test_a_jobs_own_limit_stands(monkeypatch):
    """This is how Ray hands a job its runtime environment."""
    job = {"runtime_env": {"env_vars": {"GOMP_SPINCOUNT": "7"}}}
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", json.dumps(job))
    monkeypatch.setenv("GOMP_SPINCOUNT", "7")
    with Session(ClusterSettings(address="local"), verbose=True) as session:
        session.start()
        import ray

        assert ray.get(ray.remote(lambda: os.environ["GOMP_SPINCOUNT"]).remote()) == "7"
