"""Glue, Athena and Secrets Manager on loopback: moto, with Trino as Athena's engine if asked for."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tools.paths import REPOSITORY, program
from tools.processes import HOST, answers, free_port, running
from tools.s3 import safe_aws_environment
from tools.trino import trino_server


@contextlib.contextmanager
def athena_server(trino_over_s3: str | None) -> Iterator[str]:
    """Yields the endpoint. Given an S3 endpoint, queries really run, on that server's files."""
    port = free_port()
    endpoint = f"http://{HOST}:{port}"
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="datapump-moto-"))
        command = [str(program("moto", "python")), "-m", "tools.moto_launcher", str(port)]
        if trino_over_s3:
            command.append(str(stack.enter_context(trino_server(endpoint, trino_over_s3))))
        env = safe_aws_environment() | {"HOME": folder, "PYTHONPATH": str(REPOSITORY)}
        stack.enter_context(running(command, Path(folder), env, lambda: answers(port, "/moto-api/")))
        yield endpoint
