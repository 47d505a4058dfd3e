//! Arrow to partitioned Parquet and back, inside a memory budget.
