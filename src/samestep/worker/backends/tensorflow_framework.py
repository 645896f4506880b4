"""TensorFlow's global settings and profiler, for both backends that run on it."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from pathlib import Path

import tensorflow as tf

from ..machine import affinity
from ..protocol import Json, Task


def configure(task: Task) -> None:
    gpus = tf.config.list_physical_devices("GPU")[: task.device == "gpu"]
    if task.device == "gpu" and not gpus:
        raise RuntimeError("TensorFlow finds no GPU, and a GPU cell never runs on the CPU")
    tf.config.set_visible_devices(gpus, "GPU")
    for gpu in gpus:  # By default TensorFlow takes the whole card at once.
        tf.config.experimental.set_memory_growth(gpu, True)
    if task.threads:
        tf.config.threading.set_intra_op_parallelism_threads(task.threads)


def device_of(task: Task) -> str:
    return "/GPU:0" if task.device == "gpu" else "/CPU:0"


def wait(task: Task) -> None:
    if task.device == "gpu":  # On a CPU every call returns with its work done.
        tf.test.experimental.sync_devices()


def placement(tensor: tf.Tensor) -> str:
    return str(tf.DeviceSpec.from_string(tensor.device).device_type).lower()


def set_tf32(allowed: bool) -> None:
    tf.config.experimental.enable_tensor_float_32_execution(allowed)


def profile(run: Callable[[], None]) -> set[str]:
    from tensorflow.tsl.profiler.protobuf import xplane_pb2

    with tempfile.TemporaryDirectory() as folder:
        every_op = tf.profiler.experimental.ProfilerOptions(host_tracer_level=3)
        with tf.profiler.experimental.Profile(folder, every_op):
            run()
        trace = xplane_pb2.XSpace.FromString(next(Path(folder).rglob("*.xplane.pb")).read_bytes())
    return {
        plane.event_metadata[event.metadata_id].name
        for plane in trace.planes
        for line in plane.lines
        for event in line.events
    }


def describe(task: Task) -> Json:
    on_gpu = task.device == "gpu"
    memory = tf.config.experimental.get_memory_info("GPU:0")["peak"] / 2**20 if on_gpu else None
    return {
        "threads": tf.config.threading.get_intra_op_parallelism_threads() or len(affinity()),
        "tf32": on_gpu and tf.config.experimental.tensor_float_32_execution_enabled(),
        "device_memory_mb": memory,
    }


def curvature(network: Callable[[tf.Tensor], tf.Tensor], points: tf.Tensor) -> tf.Tensor:
    """u''(x) at each point, by differentiating twice."""
    with tf.GradientTape() as outer:
        outer.watch(points)
        with tf.GradientTape() as inner:
            inner.watch(points)
            values = network(points)
        slope = inner.gradient(values, points)
    return outer.gradient(slope, points)
