"""What a backend offers to the worker, and the records that it is given."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

Arrays = dict[str, np.ndarray]
Json = dict[str, Any]
Tick = Callable[[], bool]
"""Called at the end of each step. The loop goes on while it returns True."""


class Unsupported(Exception):
    """The backend cannot run this combination of model and settings."""


@dataclass(frozen=True)
class Task:
    """One cell, as the worker sees it. `ops` is the layer list with its blocks expanded."""

    backend: str
    device: str
    batch_size: int
    compile: str
    loop: str
    feed: str
    threads: int | None
    precision: str
    task: str
    input: list[int]
    ops: list[Json]
    loss: str
    optimizer: Json
    seed: int
    inputs: str
    """The folder that holds data.npz, weights.npz and check.npz."""

    @property
    def dtype(self) -> str:
        return "float64" if self.precision == "float64" else "float32"


class Trainer(Protocol):
    """A built model with its loop. Tensors go in and out in Keras's layout, by our names."""

    def feed(self, data: Arrays) -> Any:
        """Make the endless source of batches that `run` takes."""

    def run(self, source: Any, tick: Tick) -> None:
        """Take steps until `tick` says stop."""

    def wait(self) -> None:
        """Return when the device has finished every step that was sent to it."""

    def loss(self) -> float:
        """The loss that the loop last reported."""

    def predict(self, batch: Arrays) -> np.ndarray:
        """The outputs in inference mode."""

    def momenta(self) -> Arrays:
        """SGD's momentum buffers as sums of gradients, when the learning rate is 1."""

    def statistics(self) -> Arrays:
        """The running statistics of the normalisation layers."""

    def describe(self) -> Json:
        """`parameters`, `device`, `compiled` and `dropout_rates`, read from the live model."""


class Backend(Protocol):
    def configure(self, task: Task) -> None: ...

    def set_tf32(self, allowed: bool) -> None: ...

    def build(self, task: Task, weights: Arrays) -> Trainer: ...

    def optimise(self, task: Task, start: np.ndarray, gradients: np.ndarray) -> list[np.ndarray]:
        """Apply the task's optimizer to one vector, and return it after each gradient."""

    def profile(self, run: Callable[[], None]) -> set[str]:
        """The names of the operators and kernels that `run` executed."""

    def describe(self, task: Task) -> Json:
        """`threads`, `tf32` and `device_memory_mb`, as the framework reports them."""


def walk(ops: list[Json]) -> Iterator[Json]:
    """Every op in order of execution, those inside residual connections included."""
    for op in ops:
        if op["op"] == "residual":
            yield from walk(op["body"])
            yield from walk(op["shortcut"])
        else:
            yield op


def same_padding(size: int, window: int, stride: int) -> tuple[int, int]:
    """The cells that `padding: same` adds before and after an axis; the odd one goes last."""
    total = max((-(-size // stride) - 1) * stride + window - size, 0)
    return total // 2, total - total // 2


def paddings(op: Json) -> list[tuple[int, int]]:
    """The padding of each spatial axis of a convolution or a pooling op."""
    axes = zip(op["input"][:-1], op["window"], op["strides"], strict=True)
    return [same_padding(*axis) if op["padding"] == "same" else (0, 0) for axis in axes]


def penalties(ops: list[Json]) -> dict[str, float]:
    """The L2 factor of each regularised weight."""
    return {
        f"{op['name']}/{weight}": factor
        for op in walk(ops)
        for weight, factor in op.get("l2", {}).items()
    }


def is_statistic(name: str) -> bool:
    return name.endswith(("/moving_mean", "/moving_variance"))
