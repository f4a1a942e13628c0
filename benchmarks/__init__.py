"""poolkit's benchmark: the rows of workloads.toml, beside a copy of the same bytes and beside the peers.

Run `python -m benchmarks --help` from the repository root.
"""
