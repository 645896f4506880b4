"""Writes the CSV files and the manifest from the raw records, holding one record at a time."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from .. import __version__
from ..files import write_text
from ..records import FORMAT_VERSION, CellRecord, HeadToHeadRecord, Inputs, Turn
from ..study.plan import Cell, Plan
from . import columns, rows
from .columns import Row


class _Samples:
    """Writes samples.csv, and sums up the noise that the turns met."""

    def __init__(self, write: Callable[[Row], object]) -> None:
        self.write = write
        self.totals: dict[str, float] = dict.fromkeys(
            (
                "turns",
                "retaken",
                "kept_disturbed",
                "watched_s",
                "other_s",
                "steal_s",
                "throttled_s",
            ),
            0,
        )
        self.causes: Counter[str] = Counter()

    def add(self, cell: Cell, stage: str, turns: Iterable[Turn | None], round: int = 0) -> None:
        present = [turn for turn in turns if turn]
        for row in rows.sample_rows(cell, stage, present, round):
            self.write(row)
        for turn in present if stage not in ("first_step", "warmup", "tail") else ():
            self.totals["turns"] += 1
            self.totals["retaken"] += turn.retaken
            self.totals["kept_disturbed"] += bool(turn.disturbance) and not turn.retaken
            self.causes.update([turn.disturbance] if turn.disturbance else [])
            if turn.other_s is not None:
                self.totals["watched_s"] += turn.wall_s
                for key in ("other_s", "steal_s", "throttled_s"):
                    self.totals[key] += getattr(turn, key)


def write_tables(plan: Plan, folder: Path) -> None:
    inputs = {
        cell.workload.name: Inputs.load(cell.inputs / "inputs.json")
        for cell in {cell.inputs_id: cell for cell in plan.runnable}.values()
    }
    cells: dict[str, Row] = {}
    compared: dict[str, list[Row]] = {"backends": [], "devices": []}
    ended_at = 0.0
    with columns.writing(folder, "samples") as write:
        samples = _Samples(write)
        for cell in plan.cells.values():
            record = _record(cell)
            ended_at = max(ended_at, record.ended_at)
            source = inputs[cell.workload.name].source if cell.workload.name in inputs else ""
            more = {"runtime": plan.study.site.runtime, "data": source}
            cells[cell.id] = rows.cell_row(cell, record) | more
            samples.add(cell, "first_step", [record.first_step])
            samples.add(cell, "warmup", record.warmup)
            samples.add(cell, "steady", record.steady)
            samples.add(cell, "tail", [record.tail])
        # A cell's step time comes from the comparison of backends where it is in both kinds.
        for comparison in sorted(
            plan.comparisons.values(), key=lambda one: one.across != "devices"
        ):
            match = HeadToHeadRecord.load(comparison.path)
            members = {name: cells[cell.id] for name, cell in comparison.cells.items()}
            settings = plan.study.config.head_to_head
            found, timings = rows.compare(comparison, match, members, settings)
            compared[comparison.across] += found
            if comparison.across == "backends" or len(plan.study.backends) == 1:
                for name, timing in timings.items():
                    members[name].update(timing)
            stage = "head_to_head" if comparison.across == "backends" else "devices"
            for number, one in enumerate(match.rounds, 1):
                for name, turns in one.turns.items():
                    samples.add(comparison.cells[name], stage, turns, number)
    for row in cells.values():
        if row.get("step_ms"):
            row["samples_per_s"] = 1000 * row["batch_size"] / row["step_ms"]
    tables = {"comparisons": compared["backends"], "devices": compared["devices"]}
    for table, content in ({"cells": list(cells.values())} | tables).items():
        with columns.writing(folder, table) as write:
            for row in content:
                write(row)
    manifest = _manifest(plan, list(cells.values()), inputs, ended_at)
    manifest["noise"] = samples.totals | {"causes": dict(samples.causes)}
    write_text(folder / "manifest.json", json.dumps(manifest, indent=2, ensure_ascii=False) + "\n")


def _record(cell: Cell) -> CellRecord:
    if cell.settled_as:
        return CellRecord.model_validate(
            dict(zip(("status", "reason"), cell.settled_as, strict=True))
        )
    return CellRecord.load(cell.path)


def _manifest(
    plan: Plan, cells: list[Row], inputs: dict[str, Inputs], ended_at: float
) -> dict[str, Any]:
    study = plan.study
    environments: dict[str, dict[str, Any]] = {}
    for cell, row in zip(plan.cells.values(), cells, strict=True):
        if row["environment_id"]:
            blank = {"lock_sha256": cell.environment.lock_hash, "ids": [], "versions": {}}
            entry = environments.setdefault(cell.environment.name, blank)
            entry["ids"] = sorted({*entry["ids"], row["environment_id"]})
            entry["versions"] |= dict(w.split() for w in row.get("versions", "").split(", ") if w)
    backends = [entry.model_dump() | {"name": name} for name, entry in study.backends.items()]
    resolved = {"backends": backends, "baseline": study.baseline, "runtime": study.site.runtime}
    return {
        "format_version": FORMAT_VERSION,
        "samestep_version": __version__,
        "measured_on": datetime.fromtimestamp(ended_at, UTC).date().isoformat() if ended_at else "",
        "hardware": sorted({r[key] for r in cells for key in ("hardware", "solo_hardware")} - {""}),
        "environments": environments,
        "workloads": {
            workload.name: {
                **workload.model_dump(include={"description", "input", "loss", "optimizer"}),
                "parameters": workload.parameters,
                "data": inputs[workload.name].model_dump() if workload.name in inputs else None,
            }
            for workload in study.workloads
        },
        "config": study.config.model_dump(mode="json") | resolved,
    }
