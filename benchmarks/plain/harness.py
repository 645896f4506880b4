"""Lets a plain script take turns: it calls `start(wait)` once, and the result after each step."""

import importlib

import numpy as np

from . import machine
from .channel import Channel
from .clock import Clock

channel = Channel()
task = channel.receive()["task"]
data = np.load(f"{task['inputs']}/data.npz")


def start(wait):
    channel.send("built", hardware=machine.hardware())
    return Clock(channel, wait).tick


script = "keras" if task["backend"].startswith("keras") else task["backend"]
importlib.import_module(f".plain_{script}", __package__).train(
    data["x"], data["y"], task["batch_size"], task["loss"] == "mse", start
)
