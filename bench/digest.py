"""Prints the number of rows under a folder and the sum of their hashes, partition values included.

Usage: python -m bench.digest FOLDER
"""

import json
import sys

import duckdb


def main() -> None:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    files = f"{sys.argv[1]}/**/*.parquet"
    rows = connection.read_parquet(files, hive_partitioning=True)
    in_files = connection.read_parquet(files, hive_partitioning=False).columns
    # As text, since DuckDB writes a UUID where the lake has a string, and mes=3 for mes=03.
    texts = [
        f'"{name}"::VARCHAR' if name in in_files else f"""ltrim("{name}"::VARCHAR, '0')"""
        for name in sorted(rows.columns)
    ]
    print(json.dumps(rows.aggregate(f"count(*), sum(hash({', '.join(texts)}))").fetchone()))


if __name__ == "__main__":
    main()
