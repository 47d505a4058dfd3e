"""Installs and runs the outside programs that the tests, the demo and the benchmark need."""
