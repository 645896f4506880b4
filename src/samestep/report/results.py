"""A finished study as the report sees it: the CSV files and the manifest, and nothing else."""

from __future__ import annotations

import json
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from . import columns
from .columns import Row


class Results:
    def __init__(self, folder: Path) -> None:
        self.manifest: dict[str, Any] = json.loads((folder / "manifest.json").read_bytes())
        self.config: dict[str, Any] = self.manifest["config"]
        self.cells, self.comparisons, self.devices = (
            columns.read(folder, table) for table in ("cells", "comparisons", "devices")
        )
        self.baseline: str = self.config["baseline"]
        self.ok = [cell for cell in self.cells if cell["status"] == "ok"]
        self._compared = {_key(row): row for row in self.comparisons}

    @cached_property
    def several_devices(self) -> bool:
        return len({cell["device"] for cell in self.ok}) > 1

    def comparison_of(self, cell: Row) -> Row | None:
        return self._compared.get(_key(cell))

    def not_comparable(self, cell: Row) -> bool:
        compared = self.comparison_of(cell)
        return cell["parity"] == "differs" or bool(
            compared and compared["verdict"] == "not_comparable"
        )

    def where(self, row: Row) -> str:
        device = f" on the {row['device'].upper()}" if self.several_devices else ""
        return f"{row['workload']} at batch {row['batch_size']}{device}"

    @cached_property
    def machines(self) -> list[str]:
        """The kinds of machine. CPU cells don't record the card, and count with those that do."""
        labels = self.manifest["hardware"]
        return [one for one in labels if not any(two.startswith(f"{one}, ") for two in labels)]

    def machine(self, hardware: str) -> str:
        """A short name for one of several kinds of machine, and nothing if there is one."""
        numbers = [n for n, kind in enumerate(self.machines, 1) if alike(kind, hardware)]
        return f"machine {numbers[0]}" if len(self.machines) > 1 and numbers else ""


def alike(one: str, other: str) -> bool:
    """Whether two labels of hardware differ at most in that one names a card."""
    return one == other or one.startswith(f"{other}, ") or other.startswith(f"{one}, ")


def grouped(rows: Iterable[Row], *keys: str) -> dict[tuple[Any, ...], list[Row]]:
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[key] for key in keys), []).append(row)
    return groups


def _key(row: Row) -> tuple[Any, ...]:
    return row["workload"], row["backend"], row["batch_size"], row["device"]
