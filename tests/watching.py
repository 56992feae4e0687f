"""Run the command, and watch its processes and sockets."""

import ipaddress
import os
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

from tests.helpers import RLTST, ROOT


def titled(processes, title):
    """Those that Ray has named for a class or method, such as `ray::Worker.reward`."""
    found = []
    for process in processes:
        with suppress(psutil.Error):
            if " ".join(process.cmdline()).startswith(title):
                found.append(process)
    return found


class Watched:
    """A command, and every process and socket that it is seen to have."""

    def __init__(self, arguments, folder):
        self.logs = folder / "stdout", folder / "stderr"
        self.audit = folder / "audit"
        env = os.environ | {"PYTHONPATH": str(ROOT / "tests/audit"), "AUDIT_LOG": str(self.audit)}
        with self.logs[0].open("w") as out, self.logs[1].open("w") as err:
            self.process = psutil.Popen(
                [*RLTST, *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                env=env,
                start_new_session=True,
                # A background job ignores SIGINT, and its children would inherit that.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        self.children, self.addresses = set(), set()

    @property
    def stderr(self):
        return self.logs[1].read_text()

    def _look(self):
        with suppress(psutil.Error):
            self.children.update(self.process.children(recursive=True))
        pids = {self.process.pid, *(child.pid for child in self.children)}
        for socket in psutil.net_connections():
            if socket.pid in pids and socket.status != psutil.CONN_CLOSE:
                self.addresses.update(end.ip for end in (socket.laddr, socket.raddr) if end)

    def until(self, condition):
        """Wait for `condition`, which must come true while the command is still running."""
        deadline, looked = time.monotonic() + 500, 0
        while not (found := condition()):
            assert self.process.poll() is None or condition(), self.stderr
            if time.monotonic() > deadline:
                self.process.kill()
                pytest.fail(f"it did not get there:\n{self.stderr}")
            if time.monotonic() - looked > 1:
                self._look()
                looked = time.monotonic()
            time.sleep(0.1)
        self._look()
        return found

    def ends(self, status=0):
        self.until(lambda: self.process.poll() is not None)
        assert self.process.returncode == status, f"{self.process.returncode}: {self.stderr}"
        return self

    def outside(self):
        """Each address other than loopback that it listened on, connected to or looked up."""
        named = set(self.audit.read_text().splitlines())
        assert self.addresses and "ours" in named
        ips = (ipaddress.ip_address(ip.removeprefix("::ffff:")) for ip in self.addresses)
        return [*(named - {"ours"}), *(ip for ip in ips if not ip.is_loopback)]

    def survivors(self, seconds=2):
        deadline = time.monotonic() + seconds
        while True:
            alive = []
            for process in self.children:
                with suppress(psutil.Error):
                    if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                        alive.append(process.cmdline())
            if not alive or time.monotonic() > deadline:
                return alive
            time.sleep(0.2)
