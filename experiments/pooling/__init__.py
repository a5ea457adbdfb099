"""Pools comparisons of methods over data sets."""
