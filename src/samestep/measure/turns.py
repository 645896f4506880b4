"""Gives a worker a turn, and gives it again if something else was using the machine."""

from __future__ import annotations

import time
from dataclasses import dataclass

from ..analysis.noise import disturbance
from ..records import Turn
from .process import Worker
from .telemetry import Card

PAUSE_S = 0.1


def steps_for(seconds: float, step_ms: float) -> int:
    return max(1, round(1000 * seconds / step_ms))


@dataclass
class Referee:
    noise_cores: float
    patience_s: float
    """What is left of the time that may go into retakes."""
    card: Card | None = None
    own_gpu_processes: int = 1

    def take(self, worker: Worker, steps: int, lead: int = 0) -> list[Turn]:
        """The turns taken. All but the last were disturbed, and are marked as retaken."""
        taken = []
        while True:
            turn = worker.turn(steps, lead)
            cause = disturbance(turn, self.noise_cores)
            card = self.card if worker.entrant.gpu else None
            if card and (card.processes() or 0) > self.own_gpu_processes:
                cause = "another process on the GPU"
            again = bool(cause) and self.patience_s > 0
            taken.append(turn.model_copy(update={"disturbance": cause, "retaken": again}))
            if not again:
                return taken
            self.patience_s -= turn.wall_s + PAUSE_S
            time.sleep(PAUSE_S)
