"""What a long history costs: 20M rows, nearly all purged, of which one then comes back corrected."""

import shutil
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from bench import database
from bench.contest import alternate
from bench.measure import Cost, Job, best, digest
from bench.workloads import by_month
from tools.postgres import psql

CHECKS = {"history-serial-keys": "narrow_serial", "history-uuid-keys": "narrow_uuid"}
MEMORY_MB = 512
MAX_CPU_RATIO = 1.15
LIVE_MONTH = "ano=2024/mes=12"


@dataclass(frozen=True)
class Result:
    check: str
    cpu_ratio: float
    """The first run with `keep_history` over one without."""
    peak_mb: float
    files_rewritten: int
    correction_wall: float
    faults: list[str]


def _first_night(job: Job) -> Cost:
    shutil.rmtree(job.lake, ignore_errors=True)
    return job.run()[0]


def _archived_files(job: Job) -> set[Path]:
    folder = job.folder("longterm")
    return set(folder.rglob("*.parquet")) - set((folder / LIVE_MONTH).glob("*.parquet"))


def run(check: str, binary: Path, url: str, rounds: int, scratch: Path) -> Result:
    original = CHECKS[check]
    database.prepare(url, original)
    with database.scratch_copy(url, original) as table:
        settings = {"replace_direct_copy": True}
        plain = Job(binary, url, table, scratch / "plain", by_month("happened"), MEMORY_MB, settings)
        settings = settings | {"keep_history": True, "update_changed_rows": True}
        job = replace(plain, lake=scratch / "lake", settings=settings)
        turns = alternate(check, rounds, partial(_first_night, plain), partial(_first_night, job))
        without, first = map(best, turns)

        psql(url, "-c", f"DELETE FROM {table} WHERE happened < '2024-12-01'", "-c", f"VACUUM {table}")
        purge, _ = job.run()
        untouched = digest(job.folder("longterm")) == digest(plain.folder("catalog"))
        before = _archived_files(job)

        old_row = f"FROM {original} WHERE happened >= '2022-06-15' LIMIT 1"
        psql(url, "-c", f"INSERT INTO {table} SELECT id, '2024-12-15', amount + 1 {old_row}")
        correction, report = job.run()

    after = _archived_files(job)
    rewritten = max(len(before - after), len(after - before))
    peak = best([first, purge, correction]).peak_mb
    rows = int(psql(url, "-c", f"SELECT count(*) FROM {original}"))
    promises = {
        "the purge changed longterm/": untouched,
        "wrong number of rows in longterm/": digest(job.folder("longterm"))[0] == rows,
        f"replaced {report['rows_replaced']} rows": report["rows_replaced"] == 1,
        f"rewrote {rewritten} archived files": rewritten == 1,
        f"over {MEMORY_MB} MB": peak <= MEMORY_MB,
    }
    faults = [fault for fault, kept in promises.items() if not kept]
    return Result(check, first.cpu / without.cpu, peak, rewritten, correction.wall, faults)
