//! SQL expressions and queries over the lake.
