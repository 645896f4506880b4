"""The jobs of a study. Each has a fingerprint of all that can change its result in its path.

Snakemake then reruns exactly the jobs whose files are missing, and needs no memory of its own.
"""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from ..files import digest
from ..paths import RAW
from ..worker.protocol import Task
from .backends import BACKENDS, why_unsupported
from .config import BackendEntry, Settings
from .environments import Environment
from .study import Study
from .workload import Workload


@dataclass(frozen=True)
class Cell:
    workload: Workload
    name: str
    settings: BackendEntry
    batch_size: int
    device: str
    environment: Environment
    inputs_id: str
    fingerprint: str
    settled_as: tuple[str, str] | None
    """The status and the reason, where it is plain beforehand that the cell cannot run."""

    @cached_property
    def id(self) -> str:
        return _id(self.workload.name, self.name, self.batch_size, self.device, self.fingerprint)

    @property
    def label(self) -> str:
        return f"{self.workload.name}, {self.name}, batch {self.batch_size}, {self.device}"

    @property
    def path(self) -> Path:
        return RAW / "cells" / f"{self.id}.json"

    @property
    def inputs(self) -> Path:
        return RAW / "inputs" / self.inputs_id

    def task(self, seed: int) -> Task:
        workload = self.workload
        return Task(
            device=self.device,
            batch_size=self.batch_size,
            input=workload.input,
            ops=workload.ops,
            loss=workload.loss,
            optimizer=workload.optimizer,
            seed=seed,
            inputs=str(self.inputs.absolute()),
            **self.settings.model_dump(exclude={"name"}),
        )


@dataclass(frozen=True)
class Comparison:
    """Cells that meet in one head-to-head: backends on a device, or one backend's devices."""

    across: str
    cells: dict[str, Cell]
    baseline: str
    id: str

    @property
    def first(self) -> Cell:
        return self.cells[self.baseline]

    @property
    def label(self) -> str:
        fixed = self.first.device if self.across == "backends" else self.first.name
        return f"{self.first.workload.name}, batch {self.first.batch_size}, {fixed}, head-to-head"

    @property
    def path(self) -> Path:
        return RAW / "head_to_head" / f"{self.id}.json"


class Plan:
    def __init__(self, study: Study) -> None:
        self.study = study
        self.workloads: dict[str, Workload] = {}
        self.cells: dict[str, Cell] = {}
        for workload, entry in zip(study.workloads, study.config.workloads, strict=True):
            sizes = entry.batch_sizes or study.config.batch_sizes or (workload.batch_size,)
            self._add(workload, list(dict.fromkeys(sizes)))
        self.environments = {
            self.environment_id(cell.environment): cell.environment
            for cell in {c.environment.name: c for c in self.runnable}.values()
        }
        self.comparisons = {one.id: one for one in self._compare()}

    @property
    def runnable(self) -> list[Cell]:
        return [cell for cell in self.cells.values() if not cell.settled_as]

    @cached_property
    def id(self) -> str:
        """Changes with everything that the tables and the report show."""
        shown = self.study.config.model_dump(exclude={"slurm", "runtime"})
        described = [workload.description for workload in self.study.workloads]
        return digest(
            list(self.cells), list(self.comparisons), shown, described, self.study.sources["report"]
        )

    def environment_id(self, environment: Environment) -> str:
        site = self.study.site
        return _environment_id(environment.name, environment.lock_hash, site.runtime, site.base)

    def _add(self, workload: Workload, sizes: list[int]) -> None:
        study, config, site = self.study, self.study.config, self.study.site
        inputs = digest(workload.identity(), config.seed, study.sources["inputs"])
        inputs_id = _id(workload.name, inputs)
        self.workloads[inputs_id] = workload
        shared = inputs_id, study.sources["cell"], config.cell_seconds, config.warmup_seconds
        noise, cut_short = config.head_to_head.noise_cores, set(study.cut_short)
        for device in dict.fromkeys(config.devices):
            place = site.runtime, site.base, site.machine, device
            card = (config.gpu, site.gpu, study.sources["gpu"]) if device == "gpu" else ()
            columns = []
            for name, entry in study.backends.items():
                environment = study.environments[f"{BACKENDS[entry.backend].framework}/{device}"]
                settings = [getattr(entry, key) for key in ("backend", *Settings.model_fields)]
                own = name, settings, environment.lock_hash, study.sources[entry.backend]
                reason = why_unsupported(
                    entry.backend, device, entry.compile, entry.loop, entry.feed
                )
                settled = ("unsupported", reason) if reason else None
                if device == "gpu" and site.no_gpu:
                    settled = "skipped", site.no_gpu
                stem = digest(shared, noise, place, card, own)
                columns.append((name, entry, environment, stem, settled))
            for size in sizes:
                for name, entry, environment, stem, settled in columns:
                    mark = digest(stem, size)
                    if mark in cut_short:  # Limits matter only to the cells that ran into them.
                        mark = digest(mark, study.limits)
                    cell = Cell(
                        workload, name, entry, size, device, environment, inputs_id, mark, settled
                    )
                    self.cells[cell.id] = cell

    def _compare(self) -> list[Comparison]:
        settings = self.study.config.head_to_head
        if not settings.min_rounds:
            return []
        groups: dict[tuple[str, str, int, str], dict[str, Cell]] = defaultdict(dict)
        for cell in self.runnable:
            name, size = cell.workload.name, cell.batch_size
            groups["backends", name, size, cell.device][cell.name] = cell
            groups["devices", name, size, cell.name][cell.device] = cell
        # The margin decides only verdicts, so a new one needs no new measurement.
        method = settings.model_dump(exclude={"margin"}), self.study.sources["head_to_head"]
        comparisons = []
        for (across, *words), cells in groups.items():
            baseline = self.study.baseline if across == "backends" else "cpu"
            if baseline in cells and len(cells) > 1:
                marks = sorted(cell.fingerprint for cell in cells.values())
                name = _id(*words, digest(marks, baseline, method))
                comparisons.append(Comparison(across, cells, baseline, name))
        return comparisons


@cache
def _environment_id(name: str, *makings: str) -> str:
    return _id(name, digest(*makings))


_UNSAFE = re.compile(r"[^A-Za-z0-9_]+")


def _id(*words: object) -> str:
    """A file name that shows what it holds, whatever the user's names are made of."""
    return "-".join(_UNSAFE.sub("_", str(word))[:40] for word in words)
