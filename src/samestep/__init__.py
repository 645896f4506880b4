"""Measures how much slower a model trains here than there, and proves the work is the same."""

__version__ = "0.1.0"
