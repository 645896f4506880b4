"""What the survey and the audit of a script have shown."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import Field

from ..records import Record
from .source import Source


class Line(Record):
    part: str
    site: str
    share: float


class Step(Record):
    kind: str
    site: str
    stack: tuple[str, ...]
    began: tuple[str, ...]
    trains: bool
    steps: int
    step_ms: float
    page_faults: float
    recompiles: int
    compile_share: float
    mean_rows: float | None
    shapes_vary: bool
    syncs: dict[str, float]
    lines: tuple[Line, ...]


class Loop(Record):
    kind: str
    site: str
    steps: int
    seconds: float


class Survey(Record):
    ended: bool
    step: Step | None
    loops: tuple[Loop, ...]
    marks: dict[str, str]
    entries: tuple[dict[str, Any], ...]
    calls: dict[str, dict[str, Any]]
    modules: tuple[str, ...]
    variables: dict[str, str]
    versions: dict[str, str]
    peak_memory_mb: float


class Watched(Record):
    """One of a run's first steps."""

    passes: int = 1
    """Batches whose gradients were added up."""
    inner: int = 1
    """Steps that were taken in this one call."""
    rows: int | None = None
    shape: tuple[int, ...] | None = None
    padding: float = 0.0
    values: tuple[float, ...] = ()


class Model(Record):
    parameters: int
    second_bias: int
    table: int
    vectors: int
    matrices: tuple[tuple[int, ...], ...]


class Optimizer(Record):
    name: str
    settings: dict[str, float]
    defaults: dict[str, float]


class Audit(Record):
    steps: tuple[Watched, ...] = ()
    model: Model | None = None
    optimizers: tuple[Optimizer, ...] = ()
    optimizer_state: int | None = None
    """The numbers that a compiled step keeps for each weight."""
    dtype: str | None = None
    device: str = "cpu"
    products: float | None = None
    """Multiplications in one sample's forward pass."""
    step_products: float | None = None
    """The same for a whole step."""
    first_rows: int | None = None
    keras: str | None = None
    operators: int = 0
    repeats: int = 1
    """The most calls of one layer in a step."""
    recurrent: bool = False
    recurrent_layers: tuple[dict[str, str], ...] = ()
    convolutions: bool = False
    dense_tables: bool = False
    denormal_share: float = 0.0
    threads: int | None = None
    debugging: tuple[str, ...] = ()
    run_eagerly: bool = False
    eager_functions: bool | None = None
    loader_workers: int | None = None
    source: str | None = None
    """The type of what Keras is fed, unless that is arrays."""
    buffered: int = 0
    queues: bool = False
    """Whether calls may return before their work is done."""
    stops: dict[str, tuple[tuple[float, float], ...]] = Field(default_factory=dict)


@dataclass(frozen=True)
class Observed:
    name: str
    source: Source
    survey: Survey
    audit: Audit
    cores: int

    @property
    def step(self) -> Step:
        assert self.survey.step
        return self.survey.step

    @cached_property
    def framework(self) -> str:
        if self.audit.keras or self.audit.operators:
            return self.audit.keras or "torch"
        return next((n for n in ("jax", "tensorflow", "torch") if n in self.survey.modules), "")

    @cached_property
    def watched(self) -> Watched:
        """The second step, which the audit looks into."""
        steps = self.audit.steps
        return steps[min(1, len(steps) - 1)] if steps else Watched()

    @property
    def rows(self) -> int | None:
        steps = self.audit.steps[1:] or self.audit.steps  # The first may show the set-up's.
        return max((one.rows or 0 for one in steps), default=0) or self.audit.first_rows

    @property
    def samples(self) -> float | None:
        """The mean in a step."""
        rows = self.step.mean_rows or self.rows
        return rows and rows * self.watched.passes * self.watched.inner

    @property
    def products(self) -> float | None:
        """Multiplications in one sample's forward pass."""
        watched, audit = self.watched, self.audit
        if audit.products or not (audit.step_products and (rows := watched.rows or self.rows)):
            return audit.products
        return audit.step_products / (rows * watched.passes * watched.inner)

    @property
    def trains(self) -> bool:
        return self.step.trains or bool(self.step.kind == "marker" and self.audit.optimizers)

    def share(self, *parts: str) -> float:
        return sum(line.share for line in self.step.lines if line.part in parts)

    def costliest(self, *parts: str) -> str:
        lines = (line.site for line in self.step.lines if line.part in parts and line.site)
        return next(lines, self.step.site)

    def mark(self, *names: str) -> str:
        """Where the script did the first of these, or else its step."""
        return next((self.survey.marks[n] for n in names if n in self.survey.marks), self.step.site)
