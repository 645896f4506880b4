"""Keras on PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import keras
import torch

from ..protocol import Arrays, Task, Tick
from . import torch_framework
from .keras_trainer import KerasTrainer, optimise
from .torch_framework import configure, describe, profile, set_tf32

__all__ = ["build", "configure", "describe", "optimise", "profile", "set_tf32"]


class KerasTorchTrainer(KerasTrainer):
    framework = torch_framework

    def run(self, source: Any, tick: Tick) -> None:
        with torch_framework.known_limits():
            super().run(source, tick)

    def hand_step(self) -> Callable[[Any, Any], Any]:
        variables = self.model.trainable_variables

        def train(x: Any, y: Any) -> Any:
            self.model.zero_grad()
            loss = self.loss_function(y, self.model(x, training=True)) + sum(self.model.losses)
            loss.backward()
            with torch.no_grad():
                self.optimizer.apply([variable.value.grad for variable in variables], variables)
            return loss.detach()

        def infer(x: Any, y: Any) -> Any:
            with torch.no_grad():
                return self.model(x, training=False)

        step = train if self.task.task == "train" else infer
        if self.model.jit_compile:
            step = torch.compile(step)
        return lambda x, y: step(keras.ops.convert_to_tensor(x), keras.ops.convert_to_tensor(y))

    def wait(self) -> None:
        torch_framework.wait(torch_framework.device_of(self.task))

    def compiled(self) -> str:
        return "torch.compile" if self.model.jit_compile else "eager"


def build(task: Task, weights: Arrays) -> KerasTorchTrainer:
    return KerasTorchTrainer(task, weights)
