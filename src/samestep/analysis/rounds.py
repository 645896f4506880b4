"""Reads the rounds of a head-to-head: step times, ratios and speed modes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import exp, log
from statistics import median

from ..records import Round, Turn
from .statistics import MIN_ROUNDS, Estimate, centre, estimate

MODE_GAP = 1.1


@dataclass(frozen=True)
class Ratio:
    estimate: Estimate
    noisy: bool
    """Too few rounds were quiet, so disturbed turns are in the estimate."""


@dataclass(frozen=True)
class Mode:
    processes: int
    step_ms: float
    page_faults: float


def kept(turns: Iterable[Turn]) -> list[Turn]:
    return [turn for turn in turns if not turn.retaken]


def step_ms(turns: Iterable[Turn]) -> float:
    """Total time over total steps, so that collections and recompiles count."""
    turns = kept(turns)
    return 1000 * sum(turn.seconds for turn in turns) / sum(turn.steps for turn in turns)


def page_faults(turns: Iterable[Turn]) -> float:
    turns = kept(turns)
    return sum(t.page_faults for t in turns) / sum(t.steps + t.lead for t in turns)


def is_quiet(turns: Iterable[Turn]) -> bool:
    return not any(turn.disturbance for turn in kept(turns))


def usable(rounds: Sequence[Round], *names: str) -> tuple[list[Round], bool]:
    """The quiet rounds with these entrants or, if they are too few, all; and whether it is all."""
    shared = [one for one in rounds if all(name in one.turns for name in names)]
    quiet = [one for one in shared if all(is_quiet(one.turns[name]) for name in names)]
    if len(quiet) >= min(MIN_ROUNDS, len(shared)):
        return quiet, False
    return shared, True


def ratio(
    rounds: Sequence[Round], name: str, baseline: str, precision: float = 0.0
) -> Ratio | None:
    used, noisy = usable(rounds, name, baseline)
    logs = [log(step_ms(one.turns[name]) / step_ms(one.turns[baseline])) for one in used]
    return Ratio(estimate(logs, precision), noisy) if logs else None


def typical_step_ms(rounds: Sequence[Round], name: str) -> float | None:
    used, _ = usable(rounds, name)
    return exp(centre([log(step_ms(one.turns[name])) for one in used])) if used else None


def modes(rounds: Sequence[Round], name: str) -> tuple[Mode, Mode] | None:
    """The fast and the slow mode, if page faults part an entrant's processes into two speeds."""
    used, _ = usable(rounds, name)
    seen = sorted((page_faults(one.turns[name]), step_ms(one.turns[name])) for one in used)
    if len(seen) < 2:
        return None
    cut = max(range(1, len(seen)), key=lambda at: seen[at][0] - seen[at - 1][0])
    fast, slow = (
        Mode(len(part), median(ms for _, ms in part), median(faults for faults, _ in part))
        for part in (seen[:cut], seen[cut:])
    )
    apart = seen[cut][0] > 2 * seen[cut - 1][0] + 50
    return (fast, slow) if apart and slow.step_ms > MODE_GAP * fast.step_ms else None
