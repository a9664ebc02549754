"""The checklist and the benchmarks for a GPU."""
