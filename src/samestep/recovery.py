"""Clears away what a killed run, or a full disk, has left in a study's folder."""

from __future__ import annotations

import json
import os
import shutil
import zipfile
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from .errors import UserError
from .paths import RAW, RESULTS, STATE
from .runtime.base import announce

ARRAYS = "data", "weights", "check", "reference"
RECORDS = "cells", "head_to_head", "explanations", "training", "choices"
ENDINGS = {"report.pdf": b"%%EOF", "report.html": b"</html>"}


def claim() -> FileLock | None:
    """Hold the folder for this run. Snakemake's own locks outlive a killed run; this one can't."""
    lock = FileLock((STATE / "lock").absolute(), timeout=0, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(f"another run is using {Path.cwd()}. Wait for it, or stop it.") from None
    except NotImplementedError:  # The file system has no locks, and Snakemake's stay in charge.
        return None
    # Every output is written whole or not at all, so none that exists is incomplete.
    for name in ("locks", "incomplete"):
        for path in (STATE.parent / name).glob("*"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    return lock


def set_aside_damage() -> None:
    """Make Snakemake write again what is cut short. Files that a whole run has read are trusted."""
    stamps = list((RAW / "current").glob("*"))
    since = max((stamp.stat().st_mtime for stamp in stamps), default=0.0)
    records = (path for kind in RECORDS for path in (RAW / kind).glob("[!.]*.json"))
    damaged = [path for path in records if path.stat().st_mtime >= since and not _is_json(path)]
    for marker in (RAW / "inputs").glob("*/inputs.json"):
        arrays = (marker.with_name(f"{name}.npz") for name in ARRAYS)
        if not (_is_json(marker) and all(map(zipfile.is_zipfile, arrays))):
            damaged.append(marker)
    for path in damaged:
        announce(f"{path} is damaged or lacks a part, and will be made again")
        path.replace(path.with_suffix(".damaged"))
    for stamp in stamps:
        if damaged or not _tables_are_whole(stamp):
            stamp.unlink()
    for name, ending in ENDINGS.items():
        with suppress(FileNotFoundError), (RESULTS / name).open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 32, 0))
            if ending not in file.read():
                (RESULTS / name).unlink()


def table_sizes() -> dict[str, int]:
    """What a stamp holds."""
    files = [*RESULTS.glob("*.csv"), *RESULTS.glob("manifest.json")]
    return {path.name: path.stat().st_size for path in sorted(files)}


def _tables_are_whole(stamp: Path) -> bool:
    sizes = json.loads(stamp.read_bytes()) if _is_json(stamp) else None
    return sizes is not None and sizes.items() <= table_sizes().items()


def _is_json(path: Path) -> bool:
    try:
        json.loads(path.read_bytes())
    except ValueError:
        return False
    return True
