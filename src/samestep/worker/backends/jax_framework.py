"""JAX's global settings and profiler, for both backends that run on it."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax

from ..machine import affinity
from ..protocol import Json, Task, Unsupported


def configure(task: Task) -> None:
    # Read when the first device is opened. By default JAX takes 75% of the card at once.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if task.threads and task.threads != len(affinity()):
        raise Unsupported("JAX takes its number of threads from the cores that it may use")
    jax.config.update("jax_enable_x64", task.precision == "float64")
    if task.device == "cpu":
        jax.config.update("jax_platforms", "cpu")
    elif jax.default_backend() != "gpu":
        raise RuntimeError("JAX finds no GPU, and a GPU cell never runs on the CPU")
    jax.config.update("jax_default_device", jax.devices(task.device)[0])


def placement(array: jax.Array) -> str:
    return str(next(iter(array.devices())).platform)


def set_tf32(allowed: bool) -> None:
    if jax.default_backend() == "gpu":
        jax.config.update("jax_default_matmul_precision", "tensorfloat32" if allowed else "float32")


def profile(run: Callable[[], None]) -> set[str]:
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        jax.profiler.start_trace(folder, profiler_options=options)
        try:
            run()
        finally:
            jax.profiler.stop_trace()
        trace = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    return {event.name for plane in trace.planes for line in plane.lines for event in line.events}


def describe(task: Task) -> Json:
    memory = jax.devices(task.device)[0].memory_stats() if task.device == "gpu" else None
    return {
        "threads": len(affinity()),
        "tf32": jax.config.jax_default_matmul_precision == "tensorfloat32",
        "device_memory_mb": memory["peak_bytes_in_use"] / 2**20 if memory else None,
    }


def curvature(network: Callable[[jax.Array], jax.Array], points: jax.Array) -> jax.Array:
    """u''(x) at each point, by differentiating twice."""
    slope = jax.grad(lambda x: network(x).sum())
    return jax.grad(lambda x: slope(x).sum())(points)
