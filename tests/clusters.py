"""A cluster on loopback, with token authentication, whose nodes can be killed one by one."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from cluster.private import confined, environment
from tests.helpers import ROOT, bare_python

UNSHARE = ["unshare", "--map-root-user", "--mount"]


def can_mount():
    with suppress(OSError):
        return not subprocess.run([*UNSHARE, "true"], capture_output=True).returncode


needs_mounts = pytest.mark.skipif(not can_mount(), reason="no mount namespaces")


def with_own(folder, command, size="1g"):
    """`command`, seeing an empty disk of its own at `folder`."""
    script = f'mount -t tmpfs -o size={size} none "$0" && exec "$@"'
    return [*UNSHARE, "sh", "-c", script, str(folder), *map(str, command)]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Node:
    def __init__(self, command, folder):
        self.process = psutil.Popen(
            command, stdout=subprocess.PIPE, cwd=folder, start_new_session=True
        )
        vars(self).update(json.loads(self.process.stdout.readline()))

    def processes(self):
        return self.process.children(recursive=True) if self.process.poll() is None else []

    def kill(self):
        for process in [self.process, *self.processes()]:
            with suppress(psutil.Error):
                process.kill()
        self.process.wait()


class Cluster:
    """Its nodes have rltst's dependencies; with `bare`, they lack rltst itself."""

    def __init__(self, folder, home, bare):
        self.folder, self.home, self.nodes = folder, home, []
        self.python = bare_python(folder / "venv") if bare else sys.executable

    def add(self, hidden=None, **options):
        """The first node is the head. This one cannot see what others put in `hidden`."""
        if self.nodes:
            options |= {"gcs_address": self.nodes[0].gcs, "include_log_monitor": False}
        else:
            options |= {"dashboard_port": free_port(), "include_dashboard": True}
        command = [self.python, ROOT / "tests/node.py", json.dumps(options | {"home": self.home})]
        if hidden:  # nor the head's copy of a job's code and packages
            uploads = self.folder / "ray/session_latest/runtime_resources"
            command = with_own(hidden, with_own(uploads, command))
        self.nodes.append(Node(command, self.folder))
        return self.nodes[-1]

    def actors(self):
        """The class, node and resources of every actor that there has been."""
        command = [
            "list",
            "actors",
            "--detail",
            "--format=json",
            f"--address=http://{self.nodes[0].web}",
        ]
        listed = subprocess.run([RAY, *command], capture_output=True, check=True).stdout
        return json.loads(listed)


RAY = Path(sys.executable).with_name("ray")


@contextmanager
def cluster(bare=False):
    with (
        tempfile.TemporaryDirectory(prefix="ray") as folder,  # short, for the sockets' paths
        environment({"RAY_TMPDIR": folder, "HF_HUB_OFFLINE": "1"}),
        confined() as head,
        environment({name: value for name, value in head.items() if name != "HOME"}),
    ):
        assert os.environ["RAY_AUTH_MODE"] == "token"
        nodes = Cluster(Path(folder), head["HOME"], bare)
        try:
            yield nodes
        finally:
            for node in nodes.nodes:
                node.kill()
