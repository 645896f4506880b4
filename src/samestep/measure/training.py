"""Trains a cell from several seeds, for its learning curves."""

from __future__ import annotations

from typing import IO

import numpy as np

from ..data import weights
from ..records import Point, TrainingRecord
from ..study.config import Quality, Target
from ..study.workload import Workload
from .process import Entrant, Worker, WorkerFailed

CHECKPOINTS = 14
MOST_STEPS = 50_000


def train(
    entrant: Entrant,
    workload: Workload,
    step_ms: float,
    settings: Quality,
    target: Target | None = None,
    log: IO[str] | None = None,
) -> TrainingRecord:
    """Every cell of a workload starts each seed from the same weights."""
    last = min(max(round(1000 * settings.seconds / step_ms), 2), MOST_STEPS)
    checkpoints = sorted({round(n) for n in np.geomspace(max(last / 100, 1), last, CHECKPOINTS)})
    goal = target.model_dump(exclude_none=True) if target else {}
    curves: list[tuple[Point, ...]] = []
    entrant.runtime.ensure(entrant.environment)
    try:
        with Worker(entrant, log) as worker:
            worker.begin(train=True)
            for seed in range(entrant.task.seed + 1, entrant.task.seed + 1 + settings.seeds):
                path = worker.folder / "weights.npz"
                start = weights.make(workload, np.random.default_rng(seed))
                np.savez(path, allow_pickle=False, **start)
                worker.restart_timeout(settings.seconds)
                order = {"weights": str(path), "checkpoints": checkpoints, "target": goal}
                points = worker.ask("train", seed=seed, **order)["points"]
                curves.append(tuple(Point(**point) for point in points))
    except WorkerFailed as failure:
        return TrainingRecord(failure=failure.reason)
    return TrainingRecord(curves=tuple(curves))
