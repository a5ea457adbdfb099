"""The parts of benchmark.py. Each side runs in a process of its own, so that its peak memory is its own."""
