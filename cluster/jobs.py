"""Submit a command as a Ray job, follow its log, and give its exit status."""

import asyncio
import os
import shlex
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import ray
import yaml
from ray.job_submission import JobStatus, JobSubmissionClient

from cluster.errors import UserError
from cluster.progress import say

_RUNTIME_ENV = Path(__file__).with_name("runtime_env.yaml")


def submit(command: Sequence[str], packages: Sequence[Path], address: str | None) -> int:
    """Upload this folder and `packages`, and run `command` in the copy."""
    address = (
        address
        or os.environ.get("RAY_API_SERVER_ADDRESS")
        or os.environ.get("RAY_ADDRESS")
        or "http://127.0.0.1:8265"
    )
    elsewhere = [str(package) for package in packages if package.parent != Path.cwd()]
    runtime_env = yaml.safe_load(_RUNTIME_ENV.read_bytes())
    runtime_env |= {"working_dir": ".", "py_modules": elsewhere}
    try:
        client = JobSubmissionClient(address)
        job = client.submit_job(entrypoint=shlex.join(command), runtime_env=runtime_env)
    except (OSError, RuntimeError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise UserError(f"cannot submit to the Ray job server at {address}: {error}") from error
    say(f"{'job':<12}{job}; Ctrl-C leaves it running, and `ray job stop {job}` ends it")

    async def follow() -> None:
        async for text in client.tail_job_logs(job):
            print(text, end="", file=sys.stderr, flush=True)

    asyncio.run(follow())
    while not (info := client.get_job_info(job)).status.is_terminal():
        time.sleep(1)
    if info.status == JobStatus.SUCCEEDED:
        return 0
    if not info.driver_exit_code:  # it never ran, or was stopped, so the log does not say why
        say(f"{'job':<12}{info.message}")
    code: int = info.driver_exit_code or 1
    return code if code > 0 else 128 - code
