"""Loads the prepared arrays and cuts them into the batches that every backend sees."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from .protocol import Arrays, Task


def inputs_of(task: Task) -> tuple[Arrays, Arrays]:
    """The first weights, and the data."""
    weights, data = (load(Path(task.inputs, f"{n}.npz"), task.dtype) for n in ("weights", "data"))
    return weights, whole(data, task.batch_size)


def load(path: Path, dtype: str) -> Arrays:
    """Read an .npz file. Bytes are pixels, and come back between 0 and 1."""
    with np.load(path, allow_pickle=False) as file:
        return {name: convert(file[name], dtype) for name in file.files}


def convert(array: np.ndarray, dtype: str) -> np.ndarray:
    if array.dtype == np.uint8:
        return np.divide(array, 255, dtype="float32").astype(dtype, copy=False)
    return array.astype(dtype, copy=False) if array.dtype.kind == "f" else array


def whole(data: Arrays, batch_size: int) -> Arrays:
    """Drop the last partial batch, or repeat the samples where they don't fill one."""
    samples = len(data["x"])
    if samples < batch_size:
        return {name: array[np.arange(batch_size) % samples] for name, array in data.items()}
    return {name: array[: samples - samples % batch_size] for name, array in data.items()}


def cut(data: Arrays, batch_size: int) -> list[Arrays]:
    return [
        {name: array[start : start + batch_size] for name, array in data.items()}
        for start in range(0, len(data["x"]), batch_size)
    ]
