"""Writes a database out as an RDS snapshot export, with pyarrow."""
