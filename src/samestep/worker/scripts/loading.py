"""Loads a data set beforehand, or as much of it as time and memory allow."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from time import perf_counter
from typing import Any

from .arrays import leaves

LOADING_S, LOADING_NUMBERS = 3.0, 2**28
ENDLESS = 10**6


def some(items: Iterator[Any]) -> tuple[list[Any], bool]:
    """The first items, and whether they are all. If not, they stand in for the rest."""
    taken, numbers, until = [], 0, perf_counter() + LOADING_S
    for item in items:
        taken.append(item)
        numbers += sum(prod(leaf.shape) for leaf in leaves(item))
        if numbers > LOADING_NUMBERS or perf_counter() > until:
            return taken, False
    return taken, True
