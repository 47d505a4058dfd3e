"""What a run costs through the functions from `make lambda`, beside `datapump run`. Linux only."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import database
from tools.paths import REPOSITORY, program

CHECK = "functions"


@dataclass(frozen=True)
class Night:
    name: str
    wall: float
    cpu: float
    invocations: int
    gb_seconds: float
    writes: int
    """PUT, COPY, POST and LIST, which S3 prices alike."""
    reads: int


@dataclass(frozen=True)
class Result:
    cold_start_ms: dict[str, float]
    """From starting the process until it asks for its first event."""
    source_mb: float
    lake_mb: float
    nights: list[Night]
    faults: list[str]


def load(saved: dict[str, Any]) -> Result:
    return Result(**saved | {"nights": [Night(**night) for night in saved["nights"]]})


def run(binary: Path, url: str, scratch: Path) -> Result:
    database.prepare(url, "payments")
    with database.scratch_copy(url, "payments", "on_aws") as table:
        command: list[str | Path] = [program("ministack", "python"), "-m", "bench.on_stack"]
        output = subprocess.check_output([*command, binary, url, table, scratch], cwd=REPOSITORY)
    return load(json.loads(output))


def row(night: Night) -> list[str]:
    lambdas = [str(night.invocations), f"{night.gb_seconds:.1f}"] if night.invocations else ["", ""]
    return [night.name, f"{night.wall:.1f}", f"{night.cpu:.2f}", *lambdas, f"{night.writes} / {night.reads}"]
