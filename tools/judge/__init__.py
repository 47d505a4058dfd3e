"""Judges Parquet files with readers that share no code with Data Pump: pyarrow and DuckDB."""
