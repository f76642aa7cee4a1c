"""Time restride beside its peers and check every result. Start with `python -m benchmarks --help`."""
