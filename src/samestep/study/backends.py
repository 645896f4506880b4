"""The six backends: their environments, their defaults and what they cannot do."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Backend:
    framework: str
    loop: str
    compile: str
    sources: tuple[str, ...]
    """Patterns for the files in worker/backends/ that it runs."""

    @property
    def keras_layers(self) -> bool:
        return "keras_layers.py" in self.sources


_KERAS = "keras_layers.py", "keras_trainer.py"
_TENSORFLOW = *_KERAS, "keras_tensorflow_backend.py", "tensorflow_framework.py"
BACKENDS = {
    "torch": Backend("torch", "hand", "false", ("torch_*.py",)),
    "tensorflow": Backend("tensorflow", "hand", "true", (*_TENSORFLOW, "tensorflow_backend.py")),
    "jax": Backend("jax", "hand", "true", ("jax_*.py",)),
    "keras-torch": Backend(
        "torch", "fit", "auto", (*_KERAS, "keras_torch_backend.py", "torch_framework.py")
    ),
    "keras-tensorflow": Backend("tensorflow", "fit", "auto", _TENSORFLOW),
    "keras-jax": Backend(
        "jax", "fit", "auto", (*_KERAS, "keras_jax_backend.py", "jax_framework.py")
    ),
}
FRAMEWORKS = "torch", "tensorflow", "jax"


def why_unsupported(name: str, device: str, compile: str, loop: str, feed: str) -> str:
    """The reason that these settings cannot run, or nothing."""
    backend = BACKENDS[name]
    on_tensorflow = backend.framework == "tensorflow"
    if loop == "fit" and not backend.keras_layers:
        return f"{name} has no fit: use keras-{name}"
    if compile == "xla" and not on_tensorflow:
        return "compile: xla is for TensorFlow: use compile: true"
    if feed == "loader" and loop == "hand" and not on_tensorflow and name != "torch":
        return f"{name} has no loader of its own for a hand loop"
    if feed == "device" and loop == "fit" and on_tensorflow and device == "gpu":
        return "fit reads through tf.data, which keeps its data on the host"
    return ""
