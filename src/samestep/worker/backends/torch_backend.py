"""Plain PyTorch: torch.nn, torch.optim and a hand-written loop."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import cycle
from typing import Any

import numpy as np
import torch
import torch._dynamo  # Every optimizer imports it: count that as import time, not as build time.
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from ..batches import cut
from ..layout import read_back
from ..protocol import Arrays, Json, Task, Tick, penalties
from . import torch_framework as framework
from .torch_framework import configure, describe, profile, set_tf32
from .torch_layers import Network

__all__ = ["build", "configure", "describe", "optimise", "profile", "set_tf32"]


def make_optimizer(spec: Json, parameters: Iterable[Tensor]) -> torch.optim.Optimizer:
    name, rate = spec["name"], spec["learning_rate"]
    if name == "sgd":
        return torch.optim.SGD(parameters, rate, momentum=spec["momentum"])
    if name == "rmsprop":
        return torch.optim.RMSprop(parameters, rate, alpha=spec["rho"], eps=spec["epsilon"])
    if name == "adadelta":
        return torch.optim.Adadelta(parameters, rate, rho=spec["rho"], eps=spec["epsilon"])
    betas = spec["beta_1"], spec["beta_2"]
    if name == "adamw":
        return torch.optim.AdamW(parameters, rate, betas, spec["epsilon"], spec["weight_decay"])
    return torch.optim.Adam(parameters, rate, betas, spec["epsilon"])


def optimise(task: Task, start: np.ndarray, gradients: np.ndarray) -> list[np.ndarray]:
    vector = torch.tensor(start, device=framework.device_of(task), requires_grad=True)
    optimizer, history = make_optimizer(task.optimizer, [vector]), []
    for gradient in gradients:
        vector.grad = torch.tensor(gradient, device=vector.device)
        optimizer.step()
        history.append(_numpy(vector))
    return history


def build(task: Task, weights: Arrays) -> TorchTrainer:
    return TorchTrainer(task, weights)


class TorchTrainer:
    def __init__(self, task: Task, weights: Arrays) -> None:
        self.task, self.device = task, framework.device_of(task)
        self.shapes = {name: value.shape for name, value in weights.items()}
        self.network = Network(task.ops).to(self.device, getattr(torch, task.dtype))
        tensors = self.network.tensors()
        with torch.no_grad():
            for index, value in self.network.place(weights).items():
                tensors[index].copy_(torch.from_numpy(value))
        factors = penalties(task.ops)
        self.penalised = [
            (tensor, factors[names[0]])
            for tensor, (_, _, names, _) in zip(tensors, self.network.sources, strict=True)
            if names[0] in factors
        ]
        self.trained = [p for p in self.network.parameters() if p.requires_grad]
        self.optimizer = make_optimizer(task.optimizer, self.trained)
        self.model = torch.compile(self.network) if task.compile == "true" else self.network
        self.ends = torch.tensor([[0.0], [1.0]]).to(tensors[0])
        self.precision: AbstractContextManager[Any] = nullcontext()
        if task.precision == "bfloat16":
            self.precision = torch.autocast(self.device.type, torch.bfloat16)

    def feed(self, data: Arrays) -> Iterator[Any]:
        tensors = self._tensors(data)
        if self.task.feed == "loader":
            return _epochs(DataLoader(TensorDataset(*tensors), self.task.batch_size, shuffle=True))
        if self.task.feed == "device":
            tensors[:2] = [tensor.to(self.device) for tensor in tensors[:2]]
        named: Any = dict(zip(("x", "y", "lengths"), tensors, strict=False))
        return cycle([tuple(batch.values()) for batch in cut(named, self.task.batch_size)])

    def run(self, source: Iterator[Any], tick: Tick) -> None:
        training = self.task.task == "train"
        step = self._train if training else self._infer
        self.network.train(training)
        with framework.known_limits():
            for batch in source:
                self.last = step(*batch)
                if not tick():
                    return

    def _train(self, x: Tensor, y: Tensor, lengths: Tensor | None = None) -> Tensor:
        x, y = x.to(self.device), y.to(self.device)
        self.optimizer.zero_grad()
        with self.precision:
            loss = self._loss(x, y, lengths)
        for tensor, factor in self.penalised:
            loss = loss + factor * tensor.square().sum()
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def _infer(self, x: Tensor, y: Tensor, lengths: Tensor | None = None) -> Tensor:
        with torch.inference_mode(), self.precision:
            return self.model(x.to(self.device), lengths)

    def _loss(self, x: Tensor, y: Tensor, lengths: Tensor | None) -> Tensor:
        if self.task.loss == "poisson_residual":
            residual = functional.mse_loss(framework.curvature(self.model, x), y)
            return residual + self.model(self.ends).square().mean()
        outputs = self.model(x, lengths)
        if self.task.loss == "cross_entropy":
            return functional.cross_entropy(outputs.flatten(0, -2), y.flatten())
        if self.task.loss == "binary_cross_entropy":
            return functional.binary_cross_entropy_with_logits(outputs, y)
        return functional.mse_loss(outputs, y)

    def _tensors(self, data: Arrays) -> list[Tensor]:
        x = np.moveaxis(data["x"], -1, 1) if self.network.takes_channels_first else data["x"]
        # Through one axis, so that a single channel's strides don't read as channels-last.
        arrays = [x.reshape(-1).reshape(x.shape), data["y"]]
        arrays += [data["lengths"]] if "lengths" in data else []
        tensors = [torch.from_numpy(array) for array in arrays]
        return [tensor if tensor.is_floating_point() else tensor.long() for tensor in tensors]

    def wait(self) -> None:
        framework.wait(self.device)

    def loss(self) -> float:
        return float(self.last)

    def predict(self, batch: Arrays) -> np.ndarray:
        self.network.eval()
        with framework.known_limits():
            return _numpy(self._infer(*self._tensors(batch)))

    def momenta(self) -> Arrays:
        states = [self.optimizer.state.get(tensor, {}) for tensor in self.network.tensors()]
        return self._read({i: state["momentum_buffer"] for i, state in enumerate(states) if state})

    def statistics(self) -> Arrays:
        tensors = enumerate(self.network.tensors())
        return self._read({i: t for i, t in tensors if not isinstance(t, nn.Parameter)})

    def _read(self, native: dict[int, Tensor]) -> Arrays:
        arrays = {index: _numpy(tensor) for index, tensor in native.items()}
        return read_back(self.network.place, self.shapes, arrays)

    def describe(self) -> Json:
        return {
            "parameters": sum(tensor.numel() for tensor in self.trained),
            "device": framework.placement(self.last),
            "compiled": "eager" if self.model is self.network else "torch.compile",
            "dropout_rates": [m.p for m in self.network.modules() if isinstance(m, nn.Dropout)],
        }


def _epochs(loader: DataLoader) -> Iterator[Any]:
    while True:
        yield from loader


def _numpy(tensor: Tensor) -> np.ndarray:
    return np.array(tensor.detach().to("cpu", torch.float64).numpy())
