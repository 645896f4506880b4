"""Drives workers: cells, head-to-heads and GPU telemetry."""
