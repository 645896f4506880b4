"""Chooses the cells to explain."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from math import log
from typing import NamedTuple


class Pair(NamedTuple):
    """One row of a head-to-head, with its cells' ids."""

    cell: str
    baseline: str
    ratio: float | None
    verdict: str


def choose(pairs: Sequence[Pair], explain: str) -> dict[str, tuple[str, ...]]:
    """By each slower cell, the faster ones. Only a gap with a verdict counts, and largest first.

    With `all`, the other cells of those head-to-heads follow without rivals, so that each
    is ranked at its best.
    """
    rivals: dict[str, list[str]] = defaultdict(list)
    gaps = [pair for pair in pairs if pair.verdict in ("slower", "faster")]
    gaps.sort(key=lambda one: -abs(log(one.ratio or 1)))
    for pair in gaps if explain == "all" else gaps[: int(explain)]:
        slower, faster = pair[:2] if pair.verdict == "slower" else pair[1::-1]
        rivals[slower].append(faster)
    chosen = {cell: tuple(faster) for cell, faster in rivals.items()}
    if explain != "all":
        return chosen
    baselines = {gap.baseline for gap in gaps}
    ranked = (pair for pair in pairs if pair.baseline in baselines and pair.ratio)
    return chosen | {one: () for pair in ranked for one in pair[:2] if one not in chosen}
