"""What `verify` costs beside a first run, and `purge` beside a bare DELETE of the same rows."""

import shutil
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench import database
from bench.contest import alternate
from bench.measure import Cost, Job, best
from bench.workloads import by_month
from tools.postgres import psql

TABLE, TIME = "payments", "payment_date"
CHECKS = {"proof-serial-keys": "id", "proof-uuid-keys": "reference"}
"""The primary key that each gives its copy of the table."""

MEMORY_MB = 256
MAX_VERIFY_RATIO = 1
MAX_PURGE_RATIO = 3

# The oldest two of five years.
FIRST_YEAR_KEPT = 2022


@dataclass(frozen=True)
class Result:
    check: str
    first_run: Cost
    verify: Cost
    delete_wall: float
    purge: Cost
    faults: list[str]


def _timed(url: str, sql: str) -> Cost:
    started = time.perf_counter()
    psql(url, "-c", sql)
    return Cost(time.perf_counter() - started, 0, 0)


def run(check: str, binary: Path, url: str, rounds: int, scratch: Path) -> Result:
    database.prepare(url, TABLE)
    copy = partial(database.scratch_copy, url, TABLE, "purged", CHECKS[check])
    old = f"{TIME} < '{FIRST_YEAR_KEPT}-01-01'"
    expected = psql(url, "-c", f"SELECT count(*) FILTER (WHERE {old}), count(*) FROM {TABLE}")
    to_delete, total = map(int, expected.split("|"))
    first_runs, verifications, faults = [], [], set()

    def bare_delete() -> Cost:
        with copy() as table:
            return _timed(url, f"DELETE FROM {table} WHERE {old}")

    def purge() -> Cost:
        with copy() as table:
            job = Job(binary, url, table, scratch / "lake", by_month(TIME), MEMORY_MB, {"keep_history": True})
            shutil.rmtree(job.lake, ignore_errors=True)
            first_runs.append(job.run()[0])
            verifications.append(job.command("verify")[0])
            where = f"ano < {FIRST_YEAR_KEPT}"
            cost, receipt = job.command(
                "purge", f"--table={database.NAME}.{table}", f"--where={where}", "--execute"
            )
            left = int(psql(url, "-c", f"SELECT count(*) FROM {table}"))
        if (receipt["rows_deleted"], left) != (to_delete, total - to_delete):
            faults.add("the purge deleted other rows than the DELETE")
        return cost

    delete, purged = map(best, alternate(check, rounds, bare_delete, purge))
    if best([purged, *verifications]).peak_mb > MEMORY_MB:
        faults.add(f"over {MEMORY_MB} MB")
    return Result(check, best(first_runs), best(verifications), delete.wall, purged, sorted(faults))
