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
    pairs: list[str] = []
    # Snakemake reads only UTF-8, and sets no limits, so config files go past it. And of several
    # --config it would keep the last.
    lists = {"--configfile": files, "--configfiles": files, "--config": pairs, "-C": pairs}
    taking = None
    for flag in given:
        name, _, value = flag.partition("=")
        if name in lists:
            taking = None if value else lists[name]
            lists[name] += [value] * bool(value)
        elif taking is not None and not flag.startswith("-"):
            taking.append(flag)
        else:
            shipped = flags[-1:] == ["--profile"] and flag == "slurm" and not Path(flag).is_dir()
            flags.append(str(SHIPPED / "workflow/profiles/slurm") if shipped else flag)
            taking = None
    flags += ["--config", *map(_as_text, pairs)] * bool(pairs)
    argv = [sys.executable, "-m", "snakemake", "--quiet", "rules", "host", "progress"]
    if not any(flag.startswith(("--profile", "--executor", "--jobs", "-j")) for flag in flags):
        argv += ["--cores", "all"]
    variables = {**os.environ, CONFIG_VARIABLE: json.dumps([os.path.abspath(f) for f in files])}
    return [*argv, "--snakefile", str(SHIPPED / "Snakefile"), *flags], variables


def _as_text(pair: str) -> str:
    """Snakemake reads a value as YAML, and would cut a title at `#`. Spaces keep the quotes on."""
    key, _, value = pair.partition("=")
    return f"{key}= {json.dumps(value, ensure_ascii=False)} " if key.lower() == "title" else pair
