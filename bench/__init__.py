"""Times Data Pump beside DuckDB, on one machine, and checks that both wrote the same rows."""
