"""From the config to a plan: workloads, cells, comparisons and their fingerprints."""
