"""PyTorch's global settings, profiler and errors, for both backends that run on it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from ..protocol import Json, Task, Unsupported


def configure(task: Task) -> None:
    if task.device == "gpu" and not torch.cuda.is_available():
        raise RuntimeError("torch finds no GPU, and a GPU cell never runs on the CPU")
    if task.threads:
        torch.set_num_threads(task.threads)
    torch.manual_seed(task.seed)


def device_of(task: Task) -> torch.device:
    return torch.device("cuda:0" if task.device == "gpu" else "cpu")


def wait(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def placement(tensor: torch.Tensor) -> str:
    return "gpu" if tensor.is_cuda else str(tensor.device.type)


def set_tf32(allowed: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = allowed
    torch.backends.cudnn.allow_tf32 = allowed


def profile(run: Callable[[], None]) -> set[str]:
    # Operators are recorded on the host, also those that launch kernels on a GPU.
    with torch.autograd.profiler.profile() as profiler:
        run()
    return {event.name() for event in profiler.kineto_results.events()}


def describe(task: Task) -> Json:
    on_gpu = task.device == "gpu"
    return {
        "threads": torch.get_num_threads(),
        "tf32": on_gpu and torch.backends.cuda.matmul.allow_tf32,
        "device_memory_mb": torch.cuda.max_memory_allocated() / 2**20 if on_gpu else None,
    }


@contextmanager
def known_limits() -> Iterator[None]:
    """Tell what torch cannot do from a crash."""
    try:
        yield
    except Exception as error:
        text = f"{type(error).__name__}: {error}"
        if "InvalidCxxCompiler" in text or "Python.h: No such file" in text:
            raise Unsupported("torch.compile needs g++ and Python's headers on a CPU") from error
        if "double backward" in text:
            raise Unsupported("torch cannot take second derivatives through this model") from error
        if "Expected more than 1 value per channel" in text:
            raise Unsupported("torch's batch normalisation needs a batch of 2 or more") from error
        raise


def curvature(
    network: Callable[[torch.Tensor], torch.Tensor], points: torch.Tensor
) -> torch.Tensor:
    """u''(x) at each point, by differentiating twice."""
    with torch.enable_grad():
        points = points.detach().requires_grad_()
        (slope,) = torch.autograd.grad(network(points).sum(), points, create_graph=True)
        return torch.autograd.grad(slope.sum(), points, create_graph=True)[0]
