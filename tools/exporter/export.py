"""The folders, the Parquet files and the two kinds of metadata file."""

import io
import itertools
import json
import re
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path

import psycopg
import pyarrow as pa
import pyarrow.csv as csv
import pyarrow.parquet as pq
from psycopg import sql

from tools.exporter.columns import Column
from tools.exporter.request import Request

SETUP = """
SET TimeZone = 'UTC'; SET DateStyle = ISO; SET IntervalStyle = postgres; SET synchronize_seqscans = off;
CREATE FUNCTION pg_temp.zoned(timestamptz) RETURNS text LANGUAGE plpgsql
    SET TimeZone = 'America/St_Johns' AS 'BEGIN RETURN $1::text; END'
"""
TABLES = """
SELECT nspname, relname, relkind = 'p', relispartition, relpersistence = 'u'
FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p') AND nspname !~ '^(pg_|information_schema$)' ORDER BY 1, 2
"""
COLUMNS = """
SELECT column_name, data_type, domain_name IS NOT NULL, character_maximum_length, numeric_precision,
       datetime_precision
FROM information_schema.columns WHERE table_schema = %s AND table_name = %s ORDER BY ordinal_position
"""


@dataclass(frozen=True)
class Table:
    schema: str
    name: str
    is_partitioned: bool
    is_partition: bool
    is_unlogged: bool


def in_path(name: str) -> str:
    return re.sub(r'[\\`" ]', "_", name)


def java_time(time: datetime, request: Request) -> str:
    comma, space = (",", "\u202f") if request.metadata == "loose" else ("", " ")
    return f"{time:%b} {time.day}, {time.year}{comma} {time.hour % 12 or 12}:{time:%M:%S}{space}{time:%p}"


def chunks(
    db: psycopg.Connection, table: Table, columns: list[Column], request: Request
) -> Iterator[pa.Table]:
    query = sql.SQL("COPY (SELECT {} FROM {} {}) TO STDOUT (FORMAT csv)").format(
        sql.SQL(", ").join(column.expression(request) for column in columns),
        sql.SQL("" if table.is_partitioned else "ONLY"),
        sql.Identifier(table.schema, table.name),
    )
    names = [column.name for column in columns]
    with db.cursor().copy(query) as copy:
        lines = iter(copy)
        while data := b"".join(itertools.islice(lines, request.rows_per_file)):
            texts = csv.read_csv(
                io.BytesIO(data),
                csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
                csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
                csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=False,
                ),
            )
            yield pa.table({column.name: column.values(texts[column.name], request) for column in columns})


def write_files(parts: Iterator[pa.Table], columns: list[Column], folder: Path, request: Request) -> int:
    """Returns how many bytes were written."""

    def place(number: int) -> Path:
        batch = folder / str(number // request.files_per_batch + 1) if request.files_per_batch else folder
        batch.mkdir(parents=True, exist_ok=True)
        if request.markers:
            (batch / "_SUCCESS").touch()
        return batch

    def write(number: int, part: pa.Table) -> int:
        # Part numbers start again in each batch, and have gaps.
        index = 2 * (number % (request.files_per_batch or 50_000))
        file = place(number) / f"part-{index:05}-{uuid.uuid4()}-c000.gz.parquet"
        pq.write_table(
            part,
            file,
            compression="gzip",
            compression_level=6,
            row_group_size=request.rows_per_group,
            data_page_version=request.pages,
            use_dictionary=request.dictionaries,
            store_schema=False,
        )
        return file.stat().st_size

    written = sum(itertools.starmap(write, enumerate(parts)))
    if not written and request.empty_tables == "file":
        nothing = pa.chunked_array([], pa.string())
        write(0, pa.table({column.name: column.values(nothing, request) for column in columns}))
    elif not written and request.empty_tables == "marker":
        place(0)
    return written


def export_table(db: psycopg.Connection, table: Table, root: Path, request: Request) -> dict[str, object]:
    """Returns its entry in the table list."""
    columns = [Column(*row) for row in db.execute(COLUMNS, (table.schema, table.name))]
    entry: dict[str, object] = {"target": f"{db.info.dbname}.{table.schema}.{table.name}"}
    has_odd_column = any(re.search(r"[ \t\n,;{}()=]", column.name) for column in columns)
    if table.is_unlogged or "/" in table.name or has_odd_column or table.name in request.skip:
        return entry | {"status": "SKIPPED", "warningMessage": {"general": [{"reason": "NOT_EXPORTABLE"}]}}
    folder = root / in_path(db.info.dbname) / in_path(f"{table.schema}.{table.name}")
    size = write_files(chunks(db, table, columns, request), columns, folder, request) / (1 << 30)
    return entry | {
        "status": "COMPLETE",
        "sizeGB": str(size) if request.metadata == "loose" else size,
        "tableStatistics": {"partitioningInfo": {"numberOfPartitions": 1, "numberOfCompletedPartitions": 1}},
        "schemaMetadata": {"originalTypeMappings": [column.mapping(request) for column in columns]},
    }


def export(request: Request) -> None:
    root = Path(request.folder) / request.id
    root.mkdir(parents=True)
    entries: list[dict[str, object]] = [
        {"target": "rdsadmin", "warningMessage": {"general": [{"reason": "PERMISSIONS_DO_NOT_EXIST"}]}}
    ]
    with psycopg.connect(request.url, client_encoding="utf8") as db:
        db.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        db.execute(SETUP)
        for table in [Table(*row) for row in db.execute(TABLES)]:
            if (request.partitions or not table.is_partition) and table.name in (
                request.only or [table.name]
            ):
                entries.append(export_table(db, table, root, request))
    entries = [entry for entry in entries if request.list_skipped or entry.get("status") != "SKIPPED"]
    for first in range(0, len(entries), request.tables_per_list):
        some = entries[first : first + request.tables_per_list]
        name = f"export_tables_info_{request.id}_from_{first + 1}_to_{first + len(some)}.json"
        (root / name).write_text(json.dumps({"perTableStatus": some}, ensure_ascii=False), "utf-8")

    now = datetime.now(timezone.utc) + timedelta(seconds=1)
    info: dict[str, object] = {
        "exportTaskIdentifier": request.id,
        "sourceArn": f"arn:aws:rds:us-east-1:111122223333:snapshot:{request.id}",
        "exportOnly": [],
        "snapshotTime": java_time(datetime.fromisoformat(request.time) if request.time else now, request),
        "taskEndTime": java_time(now, request),
        "exportedFilesPath": request.id,
        "status": request.status,
        "percentProgress": 100 if request.status == "COMPLETE" else 40,
    }
    (root / f"export_info_{request.id}.json").write_text(json.dumps(info, ensure_ascii=False), "utf-8")
