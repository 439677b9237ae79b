"""Measures the suite beside its peers. See docs/benchmarks.md."""
