"""What to export, and a choice for each point that AWS does not document."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Request:
    url: str
    folder: str
    """The export goes in a new folder inside this one."""
    id: str
    time: str | None = None
    """The snapshot's time in ISO form. Default: the next whole second, which is all that RDS records."""
    status: str = "COMPLETE"
    only: list[str] = field(default_factory=list)
    skip: list[str] = field(default_factory=list)
    """Names of tables that RDS is to leave out, besides those that it cannot export."""

    rows_per_file: int = 100_000
    rows_per_group: int = 1_000_000
    files_per_batch: int | None = 1000
    """None gives the older layout, which has no batch folders."""
    tables_per_list: int = 1000
    empty_tables: Literal["marker", "file", "nothing"] = "marker"
    markers: bool = True
    list_skipped: bool = False
    partitions: bool = True
    """Whether each partition comes out again under its own name."""
    timestamps: Literal["postgres", "iso", "bare", "zoned"] = "postgres"
    metadata: Literal["plain", "loose"] = "plain"
    """Loose has sizes as strings, and times as newer Java prints them."""
    domains_as_text: bool = False
    oids_as_text: bool = False
    pages: Literal["1.0", "2.0"] = "1.0"
    dictionaries: bool = True
