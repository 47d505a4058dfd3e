"""How each column is described, asked for and stored."""

from dataclasses import dataclass

import pyarrow as pa
from psycopg import sql

from tools.exporter.request import Request

TEXT = "binary (UTF8)"
STORED = {
    "smallint": "int32 (INT_16)",
    "integer": "int32",
    "bigint": "int64",
    "oid": "int64",
    "real": "float",
    "double precision": "double",
    "boolean": "boolean",
    "bytea": "binary",
}
ARROW = {
    "int32 (INT_16)": pa.int16(),
    "int32": pa.int32(),
    "int64": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "boolean": pa.bool_(),
}


@dataclass(frozen=True)
class Column:
    """A row of information_schema.columns."""

    name: str
    data_type: str
    is_domain: bool
    length: int | None
    precision: int | None
    time_precision: int | None

    def stored(self, request: Request) -> str:
        as_text = (
            request.domains_as_text if self.is_domain else self.data_type == "oid" and request.oids_as_text
        )
        return TEXT if as_text else STORED.get(self.data_type, TEXT)

    def mapping(self, request: Request) -> dict[str, object]:
        return {
            "columnName": self.name,
            "originalType": self.data_type,
            "expectedExportedType": self.stored(request),
            "originalCharMaxLength": self.length or 0,
            "originalNumPrecision": self.precision or 0,
            "originalDateTimePrecision": self.time_precision or 0,
        }

    def expression(self, request: Request) -> sql.Composed:
        """Its text is what is stored, or what that is parsed from."""
        spellings = {
            ("timestamp without time zone", "iso"): r"regexp_replace({0}::text, ' (\d)', 'T\1')",
            ("timestamp with time zone", "iso"): r"regexp_replace({0}::text, ' (.*)\+00', 'T\1Z')",
            ("timestamp without time zone", "bare"): r"regexp_replace({0}::text, '(:\d\d)$', '\1.0')",
            ("timestamp with time zone", "bare"): "replace({0}::text, '+00', '')",
            ("timestamp with time zone", "zoned"): "pg_temp.zoned({0})",
        }
        template = spellings.get((self.data_type, request.timestamps), "{0}")
        if self.stored(request) == "boolean":
            template = "{0}::text"
        return sql.SQL(template).format(sql.Identifier(self.name))

    def values(self, texts: pa.ChunkedArray, request: Request) -> pa.Array:
        stored = self.stored(request)
        if stored == "binary":
            return pa.array(
                [None if t is None else bytes.fromhex(t[2:]) for t in texts.to_pylist()], "binary"
            )
        return texts if stored == TEXT else texts.cast(ARROW[stored])
