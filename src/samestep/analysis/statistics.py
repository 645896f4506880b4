"""From one log ratio a round to an estimate, an interval and a verdict."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import exp, hypot, inf, log, log1p, sqrt
from statistics import fmean, median, variance

CONFIDENCE = 0.95
MIN_ROUNDS = 3
MIN_ROUNDS_TO_STOP = 6
TRIMMED_QUANTILE = 0.98
"""Used in place of 0.975 once values are trimmed, where the t interval is only approximate."""
WIDER_QUANTILE = 0.99
"""Used instead for an interval that is narrow enough to end the rounds, since that rule
favours those that are narrow by luck. tests/test_statistics.py simulates the coverage."""


@dataclass(frozen=True)
class Estimate:
    ratio: float
    low: float
    high: float
    rounds: int
    precise: bool = False
    """Narrow enough for the rounds to stop."""

    def times(self, factor: float) -> Estimate:
        ratio, low, high = (factor * value for value in (self.ratio, self.low, self.high))
        return replace(self, ratio=ratio, low=low, high=high)

    def inverse(self) -> Estimate:
        high = 1 / self.low if self.low else inf
        return replace(self, ratio=1 / self.ratio, low=1 / self.high, high=high)


def product(one: Estimate, other: Estimate) -> Estimate:
    """Of two independent estimates. Their reaches on the log scale add in squares."""
    ratio = one.ratio * other.ratio
    down = hypot(*(log(part.ratio / part.low) if part.low else inf for part in (one, other)))
    up = hypot(*(log(part.high / part.ratio) for part in (one, other)))
    return Estimate(ratio, ratio * exp(-down), ratio * exp(up), min(one.rounds, other.rounds))


def _trimmed(count: int) -> int:
    return (count - 1) // 4


def centre(values: Sequence[float]) -> float:
    """The mean of the middle half, or so. One odd value never decides it, given three."""
    if not (cut := _trimmed(len(values))):
        return median(values)
    return fmean(sorted(values)[cut:-cut])


def estimate(log_ratios: Sequence[float], precision: float = 0.0) -> Estimate:
    """The trimmed mean with its Tukey-McLaughlin interval: a t interval on winsorised values."""
    from scipy.special import stdtrit  # Slow to import, and a cell needs no interval.

    count, middle = len(log_ratios), centre(log_ratios)
    if count < MIN_ROUNDS:
        return Estimate(exp(middle), 0.0, inf, count)
    ordered, cut = sorted(log_ratios), _trimmed(count)
    kept = ordered[cut : count - cut]
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    error = sqrt((count - 1) * variance(winsorised) / (len(kept) * (len(kept) - 1)))
    quantile = TRIMMED_QUANTILE if cut else (1 + CONFIDENCE) / 2
    usual, wider = stdtrit(len(kept) - 1, [quantile, WIDER_QUANTILE]) * error
    precise = count >= MIN_ROUNDS_TO_STOP and bool(wider <= log1p(precision))
    reach, mean = wider if precise else usual, fmean(kept)
    return Estimate(exp(middle), exp(mean - reach), exp(mean + reach), count, precise)


def verdict(found: Estimate, margin: float) -> str:
    if found.low >= 1 / (1 + margin) and found.high <= 1 + margin:
        return "same"
    if found.low > 1:
        return "slower"
    return "faster" if found.high < 1 else "inconclusive"
