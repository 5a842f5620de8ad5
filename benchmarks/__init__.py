"""One command for each measurement in docs/benchmarks.md. This package is not part of the wheel."""
