"""Times Data Pump beside DuckDB. Exits 1 on wrong rows or too much memory, not on a missed goal."""

import argparse
import contextlib
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench import chart, console, contest, database, functions, history, proof, shapes
from bench.report import Results
from bench.workloads import BY_NAME
from tools.paths import ToolError, datapump_binary, program
from tools.postgres import psql
from tools.processes import clean_up_on_signals


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    checks = [*history.CHECKS, *proof.CHECKS, console.CHECK, functions.CHECK, shapes.CHECK]
    only = f"default: {', '.join(BY_NAME)}. Only when named: {', '.join(checks)}"
    names = [*BY_NAME, *checks]
    parser.add_argument("--only", nargs="+", choices=names, default=[*BY_NAME], metavar="NAME", help=only)
    parser.add_argument("--rounds", type=int, default=3, help="turns for each side; the best counts")
    parser.add_argument("--binary", type=Path, default=datapump_binary("release"))
    parser.add_argument("--url", help=f"a scratch database called {database.NAME}, instead of our own server")
    parser.add_argument("--svg", type=Path, help="also write a chart here")
    parser.add_argument("--show", type=Path, metavar="JSON", help="show saved results, and run nothing")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not arguments.show and not arguments.binary.is_file():
        parser.error(f"{arguments.binary} is missing: run make bench")
    return arguments


def describe_setting(url: str, rounds: int) -> str:
    postgres = psql(url, "-c", "SHOW server_version").split()[0]
    script = "import duckdb; print(duckdb.__version__)"
    duckdb = subprocess.check_output([program("readers", "python"), "-c", script], text=True).strip()
    machine = f"{os.cpu_count()} cores ({platform.machine()})"
    return f"{machine}, PostgreSQL {postgres}, DuckDB {duckdb}, best of {rounds}."


def run(arguments: argparse.Namespace) -> Results:
    database.HOME.mkdir(exist_ok=True)
    file = database.HOME / time.strftime("%Y%m%dT%H%M%SZ.json", time.gmtime())
    with contextlib.nullcontext(arguments.url) if arguments.url else database.server() as url:
        results = Results(describe_setting(url, arguments.rounds), [], [])
        for name in arguments.only:
            # Not in /tmp, which may be memory.
            with tempfile.TemporaryDirectory(prefix="scratch-", dir=database.HOME) as scratch:
                common = arguments.binary.resolve(), url, arguments.rounds, Path(scratch)
                if name in history.CHECKS:
                    results.histories.append(history.run(name, *common))
                elif name in proof.CHECKS:
                    results.proofs.append(proof.run(name, *common))
                elif name == console.CHECK:
                    results.answers.extend(console.run(*common))
                elif name == shapes.CHECK:
                    results.breadth.extend(shapes.run(arguments.binary.resolve(), url, Path(scratch)))
                elif name == functions.CHECK:
                    results.on_aws.append(functions.run(arguments.binary.resolve(), url, Path(scratch)))
                else:
                    results.contests.append(contest.run(BY_NAME[name], *common))
            results.save(file)
    print(f"Saved as {file}", file=sys.stderr)
    return results


def main() -> None:
    arguments = parse_arguments()
    clean_up_on_signals()
    try:
        results = Results.load(arguments.show) if arguments.show else run(arguments)
    except (ToolError, subprocess.CalledProcessError) as error:
        sys.exit(f"The benchmark failed: {error}")
    print(results.markdown())
    if arguments.svg:
        arguments.svg.write_text(chart.svg(results.contests))
    sys.exit(results.has_faults())


if __name__ == "__main__":
    main()
