"""The command line that runs the shipped workflow in the working folder."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from .paths import CONFIG_VARIABLE, SHIPPED


def snakemake(given: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The arguments, and the variables."""
    flags: list[str] = []
    files: list[str] = []
    taking = False
    # Snakemake reads only UTF-8, and sets no limits, so config files go past it.
    for flag in given:
        name, _, value = flag.partition("=")
        if name in ("--configfile", "--configfiles"):
            taking, files = not value, files + [value] * bool(value)
        elif taking := taking and not flag.startswith("-"):
            files.append(flag)
        else:
            shipped = flags[-1:] == ["--profile"] and flag == "slurm" and not Path(flag).is_dir()
            flags.append(str(SHIPPED / "workflow/profiles/slurm") if shipped else flag)
    argv = [sys.executable, "-m", "snakemake", "--quiet", "rules", "host", "progress"]
    if not any(flag.startswith(("--profile", "--executor", "--jobs", "-j")) for flag in flags):
        argv += ["--cores", "all"]
    variables = {**os.environ, CONFIG_VARIABLE: json.dumps([os.path.abspath(f) for f in files])}
    return [*argv, "--snakefile", str(SHIPPED / "Snakefile"), *flags], variables
