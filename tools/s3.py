"""A private S3 server on loopback."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tools.paths import REPOSITORY, ToolError, program
from tools.processes import HOST, answers, free_port, running


def safe_aws_environment() -> dict[str, str]:
    """Settings under which no AWS client can reach a real account."""
    lines = (REPOSITORY / "tools" / "aws.env").read_text().split()
    return dict(line.split("=", 1) for line in lines)


@contextlib.contextmanager
def s3_server(kind: str) -> Iterator[str]:
    """Yields the endpoint."""
    port = free_port()
    endpoint = f"http://{HOST}:{port}"
    with tempfile.TemporaryDirectory(prefix="datapump-s3-") as folder:
        env = safe_aws_environment() | {"AWS_ENDPOINT_URL": endpoint, "HOME": folder}
        env["PATH"] = os.environ["PATH"]
        if kind == "minio":
            command = [str(program(kind, "minio")), "server", f"{folder}/data", f"--address={HOST}:{port}"]
            health = "/minio/health/cluster"
            env |= {
                "MINIO_ROOT_USER": env["AWS_ACCESS_KEY_ID"],
                "MINIO_ROOT_PASSWORD": env["AWS_SECRET_ACCESS_KEY"],
                "MINIO_UPDATE": "off",
                "MINIO_BROWSER": "off",
                # Without this MinIO sets aside gigabytes of buffers.
                "MINIO_CI_CD": "1",
            }
        elif kind == "ministack":
            command = [str(program(kind, "ministack"))]
            health = "/_ministack/health"
            env |= {
                "BIND_HOST": HOST,
                "MINISTACK_HOST": HOST,
                "GATEWAY_PORT": str(port),
                # Functions get only what their roles allow.
                "AUTH": "true",
                "SFTP_ENABLED": "0",
                "IOT_MTLS_ENABLED": "0",
                "ATHENA_ENGINE": "mock",
                "S3_DATA_DIR": f"{folder}/data",
                "TMPDIR": folder,
                # Given a Docker engine, ministack would remove containers that it takes for its own.
                "DOCKER_HOST": f"unix://{folder}/none.sock",
            }
        else:
            raise ToolError(f"there is no S3 server called {kind!r}: use minio or ministack")
        with running(command, Path(folder), env, lambda: answers(port, health)):
            yield endpoint
