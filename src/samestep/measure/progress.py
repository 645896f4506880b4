"""Prints each finished job with the time that is left. Jobs share their times through one file."""

from __future__ import annotations

import json
import sys
from contextlib import suppress
from statistics import fmean

from ..files import write_text
from ..paths import STATE
from ..study.config import HeadToHead
from ..study.plan import Plan

LEDGER = STATE / "progress.jsonl"
ROUND_SHARE = 0.5
"""A worker's part of a round takes about this share of its cell's time."""


def start(plan: Plan) -> None:
    pending = {
        "cells": sum(not cell.path.exists() for cell in plan.runnable),
        "groups": [
            len(one.cells)
            for one in plan.comparisons.values()
            if not all(path.exists() for path in [one.path, *(c.path for c in one.cells.values())])
        ],
    }
    write_text(LEDGER, json.dumps(pending) + "\n")


def seconds_left(
    cells: int, groups: list[int], done: dict[str, list[float]], settings: HeadToHead
) -> float:
    cell_s = fmean(done["cell"] or [15.0])
    guesses = [
        max(settings.budget_seconds, settings.min_rounds * size * ROUND_SHARE * cell_s)
        for size in groups[len(done["head_to_head"]) :]
    ]
    groups_s = len(guesses) * fmean(done["head_to_head"]) if done["head_to_head"] else sum(guesses)
    return max(cells - len(done["cell"]), 0) * cell_s + groups_s


def finished(kind: str, seconds: float, text: str, settings: HeadToHead) -> None:
    with suppress(OSError, ValueError):  # Progress is never worth a measurement.
        with LEDGER.open("a") as ledger:
            ledger.write(json.dumps([kind, seconds]) + "\n")
        pending, *entries = map(json.loads, LEDGER.read_text().splitlines())
        done = {key: [s for k, s in entries if k == key] for key in ("cell", "head_to_head")}
        total = max(pending["cells"] + len(pending["groups"]), len(entries))
        text = f"[{len(entries)}/{total}] {text}"
        if left := seconds_left(pending["cells"], pending["groups"], done, settings):
            amount = f"{left / 60:.0f} min" if left >= 90 else f"{max(round(left, -1), 10):.0f} s"
            text += f" (about {amount} left)"
    print(text, file=sys.stderr, flush=True)
