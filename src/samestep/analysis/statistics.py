"""From one log ratio a round to an estimate, an interval and a verdict."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import exp, inf, log1p, sqrt
from statistics import fmean, median, variance

CONFIDENCE = 0.95
MIN_ROUNDS = 3
MIN_ROUNDS_TO_STOP = 6
WIDER_QUANTILE = 0.985
"""Used in place of 0.975 where stopping at a narrow interval is possible, since that rule favours
intervals that are narrow by luck. tests/test_statistics.py simulates the coverage."""


@dataclass(frozen=True)
class Estimate:
    ratio: float
    low: float
    high: float
    rounds: int


def _trimmed(count: int) -> int:
    return (count - 1) // 4


def centre(values: Sequence[float]) -> float:
    """The mean of the middle half, or so. One odd value never decides it, given three."""
    if not (cut := _trimmed(len(values))):
        return median(values)
    return fmean(sorted(values)[cut:-cut])


def estimate(log_ratios: Sequence[float]) -> Estimate:
    """The trimmed mean with its Tukey-McLaughlin interval: a t interval on winsorised values."""
    from scipy.special import stdtrit  # Slow to import, and a cell needs no interval.

    count, middle = len(log_ratios), centre(log_ratios)
    if count < MIN_ROUNDS:
        return Estimate(exp(middle), 0.0, inf, count)
    ordered, cut = sorted(log_ratios), _trimmed(count)
    kept = ordered[cut : count - cut]
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    error = sqrt((count - 1) * variance(winsorised) / (len(kept) * (len(kept) - 1)))
    quantile = WIDER_QUANTILE if count >= MIN_ROUNDS_TO_STOP else (1 + CONFIDENCE) / 2
    reach, mean = float(stdtrit(len(kept) - 1, quantile)) * error, fmean(kept)
    return Estimate(exp(middle), exp(mean - reach), exp(mean + reach), count)


def is_precise(found: Estimate, precision: float) -> bool:
    if found.rounds < MIN_ROUNDS_TO_STOP:
        return False
    return found.high / found.low <= exp(2 * log1p(precision))


def verdict(found: Estimate, margin: float) -> str:
    if found.low >= 1 / (1 + margin) and found.high <= 1 + margin:
        return "same"
    if found.low > 1:
        return "slower"
    return "faster" if found.high < 1 else "inconclusive"
