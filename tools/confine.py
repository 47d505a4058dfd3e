"""Runs a command under limits or on a terminal, and records the most memory that it held."""

import argparse
import os
import pty
import resource
import subprocess
import sys
import termios
from pathlib import Path


def on_terminal(command: list[str]) -> int:
    """Standard error is a terminal, and what was drawn there is passed on."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 120))
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(theirs)
        try:
            while drawn := os.read(ours, 4096):
                sys.stderr.buffer.write(drawn)
        except OSError:
            pass  # Linux reports the terminal's end as an error.
    return process.returncode


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--open-files", type=int)
    parser.add_argument("--file-bytes", type=int, help="a write past this size fails, as on a full disk")
    parser.add_argument("--cpu-seconds", type=int)
    parser.add_argument("--terminal", action="store_true")
    parser.add_argument("--peak", type=Path, required=True, help="gets the peak resident size in bytes")
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()
    for kind, limit in (
        (resource.RLIMIT_NOFILE, options.open_files),
        (resource.RLIMIT_FSIZE, options.file_bytes),
        (resource.RLIMIT_CPU, options.cpu_seconds),
    ):
        if limit is not None:
            resource.setrlimit(kind, (limit, limit))
    if options.terminal:
        status = on_terminal(options.command)
    else:
        # Python ignores SIGXFSZ, and a command that inherits that sees an error instead of dying.
        status = subprocess.call(options.command, restore_signals=False)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    options.peak.write_text(str(peak if sys.platform == "darwin" else peak * 1024))
    return status


if __name__ == "__main__":
    sys.exit(main())
