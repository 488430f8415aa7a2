"""The parts of tools/benchmark.py. Each loader's module is imported only in that loader's own environment."""
