"""What the hooks of `samestep why` add to a step of about 1 ms.

    samestep exec jax -- python benchmarks/hooks.py jax    # or torch, tensorflow, keras

Equal processes differ by more than the hooks cost, so one process switches them on and off.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from statistics import median, stdev
from time import perf_counter
from types import SimpleNamespace
from typing import Any

import numpy as np

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "src/samestep"))

from worker.scripts.probe import Probe  # noqa: E402
from worker.scripts.task import ScriptTask  # noqa: E402
from worker.scripts.timing import Timing  # noqa: E402

PAIRS, STEPS = 1500, 4
X = np.random.default_rng(0).normal(size=(64, 256)).astype("float32")
Step = Callable[[], Any]


def torch_step(torch: Any) -> Step:
    model, x = torch.nn.Linear(256, 1024), torch.from_numpy(X)
    sgd = torch.optim.SGD(model.parameters(), 0)
    return lambda: (model(x).square().mean().backward(), sgd.step())


def tensorflow_step(tf: Any) -> Step:
    w, x = tf.Variable(tf.ones((256, 1024))), tf.constant(X)
    function = tf.function(lambda x: tf.reduce_mean(tf.tanh(x @ w)))
    return lambda: function(x)


def jax_step(jax: Any) -> Step:
    w, x, loss = jax_parts(jax)
    function = jax.jit(loss)
    return lambda: function(w, x).block_until_ready()


@cache
def jax_parts(jax: Any) -> tuple[Any, ...]:
    """The plain step and the hooked one share their arrays and their program."""
    w, x = jax.numpy.ones((256, 2048)), jax.numpy.asarray(X)
    return w, x, lambda w, x: jax.numpy.tanh(x @ w).mean()


def keras_step(keras: Any) -> Step:
    model = keras.Sequential([keras.Input((256,)), keras.layers.Dense(256)])
    model.compile("sgd", "mse")
    return lambda: model.train_on_batch(X, X)


class Switch(Probe):
    """Remembers what it patches."""

    def __init__(self) -> None:
        super().__init__(str(HERE), {}, "turns")
        self.patched: list[tuple[Any, str, Any, Any]] = []

    def patch(self, owner: Any, name: str, wrap: Any, lasting: bool = True) -> None:
        plain = getattr(owner, name, None)
        super().patch(owner, name, wrap, lasting)
        if lasting and plain:
            self.patched.append((owner, name, plain, getattr(owner, name)))

    def turn(self, on: bool) -> None:
        for owner, name, plain, hooked in self.patched if on else self.patched[::-1]:
            setattr(owner, name, hooked if on else plain)


def main(name: str) -> None:
    library, build, probe = importlib.import_module(name), globals()[f"{name}_step"], Switch()
    kind = {"torch": "optimizer", "keras": "fit"}.get(name, "compiled")
    plain = build(library)
    plain()
    endless = {"op": "turn", "steps": 10**9, "lead": 0, "each": False}
    channel = SimpleNamespace(send=lambda *_, **__: None, receive=lambda: endless)
    site = f"hooks.py:{plain.__code__.co_firstlineno}"
    timing = Timing(channel, probe, ScriptTask("", kind=kind, site=site))
    for one in [library.backend.backend(), name] if name == "keras" else [name]:
        importlib.import_module(f"worker.scripts.{one}_hooks").install(probe, sys.modules[one])
    if name == "torch":  # Its hook stands in a table of torch's own.
        table, key = sys.modules["torch.optim.optimizer"], "_global_optimizer_post_hooks"
        probe.patched.append((table, key, {}, getattr(table, key)))
    steps = {False: plain, True: build(library) if name in ("jax", "keras") else plain}
    for _ in range(STEPS):
        steps[True]()

    def block_s(on: bool) -> float:
        probe.turn(on)
        steps[on]()
        started = perf_counter()
        for _ in range(STEPS):
            steps[on]()
        return (perf_counter() - started) / STEPS

    pairs = [{on: block_s(on) for on in (n % 2 == 0, n % 2 == 1)} for n in range(PAIRS)]
    assert timing.steps == STEPS + PAIRS * (STEPS + 1), "the clock missed steps, or saw plain ones"
    added = [1e6 * (pair[True] - pair[False]) for pair in pairs]
    error = 2 * stdev(median(added[at::10]) for at in range(10)) / 10**0.5
    step_ms = 1000 * median(pair[False] for pair in pairs)
    print(f"{name}: {median(added):.0f} ± {error:.0f} µs on a step of {step_ms:.2f} ms")


if __name__ == "__main__":
    main(sys.argv[1])
