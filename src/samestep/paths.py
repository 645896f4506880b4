"""Where things are: shipped files, the cache, and a study's results."""

from __future__ import annotations

import os
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
WORKER = PACKAGE / "worker"
SHIPPED = PACKAGE / "shipped" if (PACKAGE / "shipped").is_dir() else PACKAGE.parents[1]
"""Holds Snakefile, config.yaml, workflow/, envs/ and docker/, in a wheel as in a checkout."""

RESULTS = Path("results")
RAW = RESULTS / "raw"
CUT_SHORT = RAW / "cut_short"
"""For each cell that ran into its limits, a file named by its fingerprint that holds them."""
STORED_STUDY = RAW / "study.json"
"""The study that the tables are of, with the names of its records."""
STATE = Path(".snakemake/samestep")
PLAN_VARIABLE = "SAMESTEP_PLAN"
"""Tells a job where the running study is stored."""
PYTHON_VARIABLE = "SAMESTEP_PYTHON"
"""What the rules start jobs with. A module's commands can't see its Python names."""
DRIVER_VARIABLE = "SAMESTEP_DRIVER"
"""The process that a local job must not outlive."""
CONFIG_VARIABLE = "SAMESTEP_CONFIG_FILES"


def cache() -> Path:
    """Environments and downloads, shared by all of a user's studies."""
    if chosen := os.environ.get("SAMESTEP_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "samestep")
