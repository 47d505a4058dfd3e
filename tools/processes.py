"""What all the local servers have in common."""

import contextlib
import random
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from tools.paths import ToolError

HOST = "127.0.0.1"
START_SECONDS = 120

Process = subprocess.Popen[bytes]


def free_port() -> int:
    """A port below the range of outgoing connections, so that it stays free across a restart."""
    for port in random.sample(range(20000, 32000), 200):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind((HOST, port))
            return port
    raise ToolError("found no free port")


def wait_until_ready(process: Process, log: Path, ready: Callable[[], bool]) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not ready():
        if process.poll() is not None or time.monotonic() > deadline:
            raise ToolError(f"the server did not start:\n{log.read_text(errors='replace')[-2000:]}")
        time.sleep(0.02)


@contextlib.contextmanager
def running(
    command: list[str], folder: Path, env: dict[str, str], ready: Callable[[], bool]
) -> Iterator[None]:
    """Runs a server in `folder`, where its log is too, and kills it afterwards."""
    log = folder / "log"
    with log.open("wb") as output:
        server = subprocess.Popen(
            command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        wait_until_ready(server, log, ready)
        yield
    finally:
        server.kill()
        server.wait()


def answers(port: int, path: str) -> bool:
    with contextlib.closing(HTTPConnection(HOST, port, timeout=5)) as connection:
        try:
            connection.request("GET", path)
            return connection.getresponse().status == 200
        except (OSError, HTTPException):
            return False


def clean_up_on_signals() -> None:
    """Turns a request to end into an exception, so that `with` blocks stop their servers."""
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda received, _frame: sys.exit(128 + received))
