"""Pure functions: the reference, parity, warm-up, noise and statistics."""
