"""Where the installed tools live."""

import os
import tempfile
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
TOOLS = Path(os.environ.get("DATAPUMP_TOOLS") or REPOSITORY / ".tools").resolve()
PG_VERSION = os.environ.get("PG_VERSION", "")
POSTGRES = f"postgres-{PG_VERSION or 'default'}"


class ToolError(Exception):
    """A tool is missing or failed. The message is meant for the person who ran the command."""


def program(tool: str, name: str) -> Path:
    path = TOOLS / tool / "bin" / name
    if not path.exists():
        raise ToolError(f"{path} is missing: run make tools")
    return path


def datapump_binary(profile: str) -> Path:
    return REPOSITORY / (os.environ.get("CARGO_TARGET_DIR") or "target") / profile / "datapump"


def make_reachable_folder(path: Path) -> None:
    """Makes `path` a folder that Postgres can reach.

    Under root the server runs as another user, who may not enter root's home, so `path` becomes a
    link to a folder elsewhere.
    """
    if path.is_dir():
        return
    path.unlink(missing_ok=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    if os.geteuid() == 0:
        target = Path(tempfile.mkdtemp(prefix=f"datapump-{path.name}-", dir="/var/tmp"))
        target.chmod(0o755)
        path.symlink_to(target)
    else:
        path.mkdir()
