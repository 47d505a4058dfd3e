"""A private PostgreSQL server on loopback."""

import contextlib
import os
import pwd
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

from tools.paths import POSTGRES, ToolError, program
from tools.processes import HOST, Process, free_port, wait_until_ready

SETTINGS = {
    "listen_addresses": HOST,
    "fsync": "off",
    "full_page_writes": "off",
    "max_connections": "300",
    "timezone": "UTC",
}


def without_pg_variables() -> dict[str, str]:
    """The environment, less whatever could point a client at somebody's real database."""
    return {name: value for name, value in os.environ.items() if not name.startswith("PG")}


def psql(url: str, *arguments: str | Path, stdin: IO[bytes] | None = None) -> str:
    command = [str(program(POSTGRES, "psql")), "-XqAt", "-v", "ON_ERROR_STOP=1", "-d", url]
    return subprocess.check_output(
        [*command, *map(str, arguments)], stdin=stdin, env=without_pg_variables(), text=True
    ).strip()


class Cluster:
    """A data directory and its server. The socket in `folder` never asks for a password."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.data = self.folder / "data"
        self.log = self.folder / "log"
        self.port = free_port()
        self._server: Process | None = None
        # Postgres refuses to run as root.
        self._user = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        if self._user:
            os.chown(self.folder, self._user.pw_uid, self._user.pw_gid)

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://postgres@{HOST}:{self.port}/{database}"

    def create(self) -> None:
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
        self._run(_binary("initdb"), *options, str(self.data))
        self.configure(SETTINGS)

    def follow(self, primary_folder: str, primary_port: int) -> None:
        """Makes this cluster a streaming standby."""
        source = [f"--host={primary_folder}", f"--port={primary_port}", "--username=postgres"]
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", f"--pgdata={self.data}"]
        self._run(_binary("pg_basebackup"), *source, *options)

    def configure(self, settings: Mapping[str, str]) -> None:
        with (self.data / "postgresql.conf").open("a") as file:
            for name, value in settings.items():
                quoted = value.replace("\\", "\\\\").replace("'", "''")
                file.write(f"{name} = '{quoted}'\n")

    def admit(self, connection_type: str, method: str) -> None:
        rules = f"local all all trust\nlocal replication all trust\n{connection_type} all all {HOST}/32"
        (self.data / "pg_hba.conf").write_text(f"{rules} {method}\n")

    def enable_tls(self) -> None:
        """Serves a certificate for 127.0.0.1 alone, signed by the new authority in ca.crt."""
        # An empty configuration keeps the machine's default extensions out of the certificates.
        (self.folder / "openssl.cnf").write_text("[req]\ndistinguished_name = name\n[name]\n")
        request = "openssl req -config openssl.cnf -x509 -days 30 -nodes -newkey ec"
        request += " -pkeyopt ec_paramgen_curve:prime256v1"
        authority = "-subj /CN=datapump-test-ca -keyout ca.key -out ca.crt"
        authority += " -addext basicConstraints=critical,CA:TRUE"
        server = "-subj /CN=datapump-test -keyout data/server.key -out data/server.crt -CA ca.crt"
        server += f" -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:{HOST}"
        for options in authority, server:
            self._run(*request.split(), *options.split())
        self.configure({"ssl": "on"})

    def start(self) -> None:
        command = [_binary("postgres"), "-D", str(self.data), "-p", str(self.port), "-k", str(self.folder)]
        self._server = self._spawn(command)
        wait_until_ready(self._server, self.log, self._is_ready)

    def stop(self, *, crash: bool = False) -> None:
        if self._server:
            self._server.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._server.wait()
            self._server = None

    def _is_ready(self) -> bool:
        try:
            lines = (self.data / "postmaster.pid").read_text().split()
        except FileNotFoundError:
            return False
        ours = self._server is not None and lines[:1] == [str(self._server.pid)]
        return ours and lines[-1] == "ready"

    def _spawn(self, command: list[str]) -> Process:
        with self.log.open("ab") as log:
            return subprocess.Popen(
                command,
                cwd=self.folder,
                env=without_pg_variables() | {"HOME": str(self.folder), "LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                user=self._user.pw_uid if self._user else None,
                group=self._user.pw_gid if self._user else None,
                extra_groups=[] if self._user else None,
            )

    def _run(self, *command: str) -> None:
        if self._spawn(list(command)).wait() != 0:
            raise ToolError(f"{command[0]} failed:\n{self.log.read_text(errors='replace')[-2000:]}")


def _binary(name: str) -> str:
    return str(program(POSTGRES, name).resolve())


@contextlib.contextmanager
def throwaway_cluster() -> Iterator[Cluster]:
    """A cluster that is yet to be created and started, and leaves nothing behind."""
    # Not TMPDIR, which may be private to root or too long for a socket's path.
    with tempfile.TemporaryDirectory(prefix="datapump-pg-", dir="/tmp") as folder:
        cluster = Cluster(Path(folder))
        try:
            yield cluster
        finally:
            cluster.stop(crash=True)
