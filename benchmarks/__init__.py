"""Comparisons and timings. Run them from the repository root, as `python -m benchmarks.NAME`."""

import os

# As the `latentgen` command does, and for every contender alike.
os.environ.setdefault("GOMP_SPINCOUNT", "2000")
