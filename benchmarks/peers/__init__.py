"""The other tools that tests check against and benchmarks time."""
