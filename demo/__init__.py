"""A tour of Data Pump on a throwaway database. It fails if the lake differs from Postgres."""
