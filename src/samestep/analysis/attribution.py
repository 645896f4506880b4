"""Reads an explanation's rounds: which changes help, and how much of the gap they close."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..records import Change, Round
from . import rounds, statistics

UNCHANGED, COMBINED = "unchanged", "combined"
PROMISING = 1.03
MOST_PICKED = 6


def per_sample(
    played: Sequence[Round], name: str, over: str, batch_ratio: float = 1
) -> rounds.Ratio | None:
    """`name`'s time for a sample over `over`'s, where its batch is `batch_ratio` times as large."""
    if not (found := rounds.ratio(played, name, over)):
        return None
    return replace(found, estimate=found.estimate.times(1 / batch_ratio))


def speedup(played: Sequence[Round], name: str, batch_factor: int = 1) -> rounds.Ratio | None:
    return per_sample(played, UNCHANGED, name, 1 / batch_factor)


def helps(found: rounds.Ratio | None, margin: float) -> bool:
    """Whether the unchanged cell is shown to be the slower one."""
    return bool(
        found and not found.noisy and statistics.verdict(found.estimate, margin) == "slower"
    )


def pick(changes: Mapping[str, Change], played: Sequence[Round]) -> dict[str, Change]:
    """The most promising change of each cause. Being the best of many, its gain is inflated."""
    gains = {
        name: found.estimate.ratio
        for name, change in changes.items()
        if (found := speedup(played, name, change.batch_factor))
    }
    best: dict[str, str] = {}
    for name in sorted(gains, key=lambda one: -gains[one]):
        if gains[name] >= PROMISING:
            best.setdefault(changes[name].cause, name)
    return {name: changes[name] for name in list(best.values())[:MOST_PICKED]}


def winners(
    changes: Mapping[str, Change], played: Sequence[Round], margin: float
) -> dict[str, Change]:
    return {
        name: change
        for name, change in changes.items()
        if helps(speedup(played, name, change.batch_factor), margin)
    }


def joins(change: Change, rivals: Sequence[Mapping[str, Any]]) -> bool:
    """Whether a change counts towards closing the gap.

    One that changes the results does only if it makes the cell do as the faster cells do. A larger
    batch would speed those up too, and so explains nothing.
    """
    copied = (rival[key] == value for rival in rivals for key, value in change.settings.items())
    return not change.changes_results or bool(rivals and change.settings and all(copied))
