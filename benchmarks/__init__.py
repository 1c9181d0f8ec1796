"""Every published figure, from `python -m benchmarks`."""
